import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from makers import column, image_folders, images, metrics, notes, pixels, ready, save, sides, train, write_table

from feedline import DataError, TextDataModule
from feedline.engine.readers import cells
from feedline.engine.readers.tables import read_table
from feedline.engine.samples.columns import text

WANTED = {"input": "text", "label": "label"}
ROWS = [["plain", "NA"], ["a, b; c", "None"], ['say "hi"\nand go', "007"], ["naïve\t猫", "7"]]
EXPECTED = {"input": [row[0] for row in ROWS], "label": [row[1] for row in ROWS]}


def read(path, wanted=WANTED, **options):
    table = read_table(Path(path), wanted, list(wanted), **options)
    return {name: list(map(text, values)) for name, values in table.to_pydict().items()}


def read_content(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(name, **options)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("above", ["", "\ufeff", "sep=|\n", "Labels, by Ana; 2024\n\n", "Export|||\n||\n"])
def test_any_ordinary_csv_reads_like_a_clean_one(separator, ending, above):
    rows = [[" Text", "LABEL "], *ROWS[:2], [], ["", ""], *ROWS[2:], []]
    path = write_table("t.csv", rows, delimiter=separator, lineterminator=ending, quoting=int(len(ending) == 1))
    assert read_content(above.replace("|", separator).encode() + path.read_bytes()) == EXPECTED


def test_other_formats_read_the_same():
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    frame.to_parquet("t.parquet")
    Path("t.jsonl").write_text("\n\n".join(map(json.dumps, frame.to_dict("records"))))
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["My labels"], [], ["text", "label"], *ROWS[:3], [], [ROWS[3][0], 7.0]]:
        sheet.append(row)
    book.save("t.XLSX")
    assert read("t.parquet") == read("t.jsonl") == read("t.XLSX") == EXPECTED
    book.copy_worksheet(sheet)
    book.save("t.XLSX")
    with pytest.raises(DataError, match="one sheet"):
        read("t.XLSX")


@pytest.mark.parametrize("texts", [['"open', "b", 'close"', "d"], ['"Hi" she said', 'a 5" disk', '"', '"whole"']])
@pytest.mark.parametrize("header", ["", "label\ttext\n", "My messages\nlabel\ttext\n"])
def test_stray_quotes_in_a_tsv_lose_no_row(texts, header):
    wanted = WANTED if header else {"input": 1, "label": 0}
    assert read_content(header + "".join(f"ham\t{text}\n" for text in texts), "t.tsv", wanted=wanted)["input"] == texts


def test_tables_without_a_header_or_with_one_column():
    assert read_content("a.jpg, 0, 5\nb.jpg, 1, 6\n", wanted={"input": 0, "label": 2})["label"] == ["5", "6"]
    assert read_content('text\nyes, please\n"no, thanks"\ntext\n', wanted={"input": "text"})["input"] == [
        "yes, please",
        "no, thanks",
        "text",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ncafé,a\n".encode("cp1252"), "encoding"),
        ("text,label\n".encode("utf-16"), "encoding"),
        ("text,label\n".encode("utf-16-le"), "encoding"),
        ("caminho,etiqueta\na,não-gato\n", "'caminho', 'etiqueta'.*input_column and label_column"),
        ("Título\ncaminho;etiqueta\na;não-gato\n", "'caminho', 'etiqueta'"),
        ("text,label\nfine,a\none, two,b\n", "row 3: 3 cells"),
        ('text,label\nfine,a\n"open,b\nmore,c\n', "row 3: a quote"),
        ("text,label,Label\na,b,c\n", "2 columns are named 'label'"),
        ("text,label\n", "no rows"),
        ("\n", "empty"),
    ],
)
def test_a_table_that_could_be_misread_gets_a_message(content, message):
    with pytest.raises(DataError, match=message):
        read_content(content)


def test_the_encoding_option_is_obeyed():
    assert read_content("text,label\ncafé,a\n".encode("cp1252"), encoding="cp1252")["input"] == ["café"]


def test_written_text_cannot_run_as_a_formula_and_reads_back():
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "''@", "'tis", "-1", "a=b"]
    cells.write_csv(Path("t.csv"), ["text", "label"], [[text, "x"] for text in texts])
    written = pd.read_csv("t.csv", dtype=str).text
    assert [text for text in written if text.strip()[0] in "=+-@"] == ["-1"]
    assert read("t.csv")["input"] == texts


def test_a_table_past_the_limit_is_refused_before_it_is_read(monkeypatch):
    with open("t.csv", "wb") as file:
        file.truncate(cells.MAX_BYTES + 1)
    with pytest.raises(DataError, match="limit"):
        read("t.csv")
    monkeypatch.setattr(cells, "MAX_BYTES", 100_000)
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(200_000))
    pd.DataFrame({"text": ["x" * 1000] * 1000, "label": "a"}).to_parquet("t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        with pytest.raises(DataError, match="limit"):
            read(name)


def test_each_odd_row_is_handled_and_listed():
    image_folders()
    rows = [[f"{c}\\{n}.png", c, f"g{n}"] for c in ("cat", "dog") for n in range(14)]
    rows[0][1] = rows[1][2] = ""
    rows += [rows[5], ["cat/none.png", "cat", "g1"], ["", "cat", "g1"]]
    module = images(write_table("photos/t.csv", [["path", "label", "group"], *rows]))
    listed = {row: note.split(":")[0] for row, note in module.for_training().samples.said.items()}
    assert listed == {
        0: "no label",
        1: "no group, so it is a group of its own",
        28: "repeats an earlier row",
        29: "unreadable",
        30: "no path in t.csv",
    }
    assert module.for_training().samples.skipped.nonzero()[0].tolist() == [0, 28, 29, 30]


def test_a_folder_of_split_tables():
    image_folders()
    for name, numbers in {"Train.csv": range(10), "test.tsv": range(10, 14)}.items():
        write_table(
            f"photos/{name}", [["path", "label"], *([f"{c}/{n}.png", c] for c in ("cat", "dog") for n in numbers)]
        )
    assert all((side == "test") == (int(id[4:-4]) >= 10) for id, side in sides(images()).items())


def test_a_sheet_is_joined_by_path_then_name_then_stem():
    for n in range(20):
        save(f"photos/day{n % 2}/IMG_{n}.png", pixels(n))
    for seed, name in enumerate(["day0/twin.png", "day1/twin.png", "day0/only.png"]):
        save(f"photos/{name}", pixels(100 + seed))
    ways = ["day{d}/IMG_{n}.png", "IMG_{n}.png", "IMG_{n}", "img_{n}.PNG", "C:\\Users\\a\\day{d}\\IMG_{n}.png"]
    rows = [[ways[n % 5].format(n=n, d=n % 2), "ab"[n < 10]] for n in range(20)]
    table = write_table("t.csv", [["path", "label"], *rows, ["twin.png", "a"], ["day1/only.png", "a"]])
    module = images(table=table)
    labels = dict(zip(column(module, "id"), column(module, "label"), strict=True))
    assert [labels[f"day{n % 2}/IMG_{n}.png"] for n in range(20)] == [row[1] for row in rows]
    assert notes(module) == {
        **dict.fromkeys(["day0/only.png", "day0/twin.png", "day1/twin.png"], "not in t.csv"),
        "twin.png": "in t.csv, but matches several files",
        "day1/only.png": "in t.csv, but matches no file",
    }


def test_text_files_with_a_sheet_have_one_row_each():
    Path("letters").mkdir()
    for n in range(20):
        Path(f"letters/{n}.txt").write_text(f"word{n}")
    table = write_table("t.csv", [["path", "label"], *([f"{n}.txt", n % 2] for n in range(20))])
    module = ready(TextDataModule("letters", table=table))
    assert (len(column(module, "id")), notes(module)) == (20, {})


def test_a_sheet_may_add_groups_to_class_folders():
    image_folders()
    rows = [[f"{c}/{n}.png", n // 2] for c in ("cat", "dog") for n in range(14)]
    module = images(table=write_table("t.csv", [["path", "group"], *rows]))
    assert (module.classes, len(set(module.for_training().groups))) == (["cat", "dog"], 7)
    with pytest.raises(DataError, match=r"'etiqueta'.*label_column"):  # these may be the labels, so do not guess
        images(table=write_table("t.csv", [["path", "group", "etiqueta"], *([*row, "x"] for row in rows)]))


def test_a_table_with_no_header_from_the_command_line():
    image_folders()
    Path("photos/t.txt").write_text("".join(f"{c}/{n}.png, 5, {c}\n" for c in ("cat", "dog") for n in range(14)))
    run = train("--data.input_column", 0, "--data.label_column", 2, root="photos/t.txt")
    assert list(metrics(run)["test"]["per_class"]) == ["cat", "dog"]


def test_a_column_number_beyond_the_table_names_its_option():
    Path("one.csv").write_text("a\nb\n")
    with pytest.raises(DataError, match="has 1 column, numbered from 0, so change input_column 1"):
        read_table(Path("one.csv"), {"input": 1}, ["input"])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("apart", [1, 200])
def test_two_stray_quotes_never_swallow_the_rows_between_them(order, apart):
    rows = [[["red", "green"][n % 2], f"text {n}"] for n in range(300)]
    rows[20][1], rows[20 + apart][1], rows[250] = '"Fine sound it says', 'the screen is 15"', ["red", ""]
    lines = [["label", "text"][::order], *(row[::order] for row in rows)]
    tabs = "\n".join("\t".join(line).strip("\t" * (order == 1)) for line in lines)
    assert read_content(tabs, "t.tsv")["input"] == [row[1] for row in rows]
    with pytest.raises(DataError, match=r"row 22: a stray quote.*in quotes"):
        read_content("\n".join(map(",".join, lines)))
    assert read(write_table("t.csv", lines))["input"] == [row[1] for row in rows]


@pytest.mark.parametrize("separator", ",\t")
def test_a_text_may_span_lines_that_hold_the_separator(separator):
    texts = ["Dear all,\nwell, thanks,\nbye", "def f():\n\treturn 1\n\n\tpass", "a,1\nb", "x, y\nz, w\nv, u\n."] * 5
    table = write_table(
        "t.csv", [["text", "label"], *([text, n % 2] for n, text in enumerate(texts))], delimiter=separator
    )
    assert read(table)["input"] == texts


def test_a_null_or_an_empty_quote_is_a_row_and_a_blank_line_is_not():
    frame, wanted = pd.DataFrame({"text": ["a", None, "b", None]}), {"input": "text"}
    (
        frame.to_csv("t.csv", index=False),
        frame.to_parquet("t.parquet"),
        frame.to_json("t.jsonl", orient="records", lines=True),
    )
    for name in ("t.csv", "t.jsonl"):
        Path(name).write_text(Path(name).read_text().replace("\n", "\n\n  \n"))
    assert [read(name, wanted)["input"] for name in ("t.csv", "t.parquet", "t.jsonl")] == [["a", "", "b", ""]] * 3


def test_rows_above_the_header_are_not_taken_for_a_title():
    with pytest.raises(DataError, match="row 1: rows of data stand above the header"):
        read_content("a,cat\nb,dog\nc,cat\ntext,label\nd,cat\ne,dog\n")
    assert read_content("text,label\na,cat\nText,Label\nd,dog\n")["label"] == ["cat", "dog"]


def test_the_other_columns_are_kept_for_the_search_for_groups():
    image_folders()
    rows = [[f"{c}/{n}.png", c, n, "x" * 200] for c in ("cat", "dog") for n in range(14)]
    samples = images(write_table("photos/t.csv", [["path", "label", "Camera", "essay"], *rows])).for_training().samples
    assert {name: values.to_pylist() for name, values in samples.unused.items()} == {
        "Camera": [str(row[2]) for row in rows]
    }
