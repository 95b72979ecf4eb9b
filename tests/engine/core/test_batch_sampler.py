import numpy as np
import pytest

from feedline import DataError
from feedline.engine.loading.batch_sampler import BatchSampler


@pytest.mark.parametrize("seed", range(60))
def test_all_ranks_take_equal_steps_and_each_row_comes_once(seed):
    random = np.random.default_rng(seed)
    ranks, size, training = int(random.integers(1, 6)), int(random.integers(2, 12)), bool(seed % 3)
    rows = 3 * np.arange(random.integers(2 * ranks if training else 1, 90))
    batch_sampler = BatchSampler(
        rows,
        size,
        ranks=ranks,
        shuffle=training,
        seed=seed,
        lengths=random.integers(1, 50, len(rows)) if seed % 2 else None,
    )
    for epoch in range(2):
        shares = [batch_sampler.batches(epoch, rank) for rank in range(ranks)]
        assert {len(share) for share in shares} == {len(batch_sampler)}
        assert sorted(np.concatenate([batch for share in shares for batch in share])) == list(rows)
        assert all(len(batch) <= max(size, 3) and (len(batch) > 1 or not training) for batch in shares[-1])


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_no_process_gets_an_empty_batch_to_score_while_there_is_a_row_for_each(ranks):
    for size in (1, 2, 8):
        for count in range(ranks, 140):
            sizes = BatchSampler(count, size, ranks=ranks, shuffle=False).sizes
            assert sizes.sum() == count and 1 <= sizes.min() <= sizes.max() <= max(size, 2)


def test_an_epoch_depends_on_seed_and_epoch_alone():
    def order(seed, epoch):
        return np.concatenate(BatchSampler(np.arange(50), 8, seed=seed).batches(epoch)).tolist()

    assert order(0, 3) == order(0, 3)
    assert order(0, 3) != order(0, 4) != order(1, 3)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("buckets", [False, True])
def test_the_sampler_evens_out_classes_of_2000_and_12(ranks, buckets):
    labels = np.repeat([0, 1], [2000, 12])
    lengths = np.random.default_rng(0).integers(5, 60, 2012) if buckets else None
    batch_sampler = BatchSampler(
        np.arange(2012), 32, ranks=ranks, weights=1 / np.bincount(labels)[labels], lengths=lengths
    )
    drawn = np.concatenate([batch for rank in range(ranks) for batch in batch_sampler.batches(0, rank)])
    assert np.abs(np.bincount(labels[drawn]) - 1006).max() <= 1
    assert len(set(drawn[labels[drawn] == 1])) == 12


def test_buckets_save_padding_and_are_still_shuffled():
    lengths = np.random.default_rng(0).lognormal(3, 0.5, 4000).astype(int) + 1
    batch_sampler = BatchSampler(np.arange(4000), 32, lengths=lengths)
    first, second = batch_sampler.batches(0), batch_sampler.batches(1)
    longest = [lengths[batch].max() for batch in first]
    assert 1 - lengths.sum() / (32 * sum(longest)) < 0.1
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 0.3
    assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}


def test_drop_last_gives_full_batches_and_never_touches_evaluation():
    assert BatchSampler(np.arange(21), 8, drop_last=True).sizes.tolist() == [[8], [8]]
    assert BatchSampler(21, 8, shuffle=False, drop_last=True).sizes.sum() == 21
    with pytest.raises(DataError, match="batch_size"):
        len(BatchSampler(np.arange(5), 8, drop_last=True))


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_gives_each_row_once_and_keeps_few_blocks_open(seed):
    random = np.random.default_rng(seed)
    ranks, count = 1 + seed % 4, int(random.integers(300, 2000))
    blocks = random.permutation(count) // 10
    lengths = random.integers(1, 50, count) if seed % 2 else None
    batch_sampler = BatchSampler(np.arange(count), 8, ranks=ranks, seed=seed, lengths=lengths, blocks=blocks, window=5)
    shares = [batch_sampler.batches(1, rank) for rank in range(ranks)]
    assert sorted(np.concatenate([batch for share in shares for batch in share])) == list(range(count))
    for share in shares:
        assert len(share) == len(batch_sampler)
        touched = [set(blocks[batch]) for batch in share]
        assert (
            max(len(set().union(*touched[:step]) & set().union(*touched[step:])) for step in range(len(batch_sampler)))
            <= 6
        )
