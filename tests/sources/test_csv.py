"""Text files as people save them give the clean file's columns, or an error that names the fix."""

import gzip

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hatmatrix as hm
from hatmatrix.sources.csv import records
from tests.support.sources import read_source

CLEAN = """\
price,area,zone,sold
1200.5,30.25,Nord,2024-01-15
2300.75,55.5,Süd,2024-02-03
1800.25,41.5,None,2024-03-21
4100.5,90.5,Nord,2024-04-02
990,22,Süd,2024-05-11
1500.5,35.5,None,2024-06-30
"""
COLUMNS = {
    "price": [1200.5, 2300.75, 1800.25, 4100.5, 990, 1500.5],
    "area": [30.25, 55.5, 41.5, 90.5, 22, 35.5],
    "zone": ["Nord", "Süd", "None", "Nord", "Süd", "None"],
    "sold": [19737, 19756, 19803, 19815, 19854, 19904],
}
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
EUROPEAN = SEMICOLONS.replace(".", ",")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, mentioned=("price",), names=None, **options):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "sales.csv").write_bytes(data)
        return read_source(hm.csv_file("sales.csv", **options), mentioned, names)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 512)


def by_cell(change, content=CLEAN):
    return "".join(",".join(map(change, line.split(","))) + "\n" for line in content.splitlines())


def with_dates(date_format):
    table = pd.DataFrame(COLUMNS)
    table["sold"] = pd.to_datetime(table["sold"], unit="D").dt.strftime(date_format)
    return table.to_csv(index=False)


SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned by spaces": "  " + CLEAN.replace(",", "   "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": by_cell(lambda cell: '"' + cell.replace(".", ",") + '"'),
    "thousands points": EUROPEAN.replace("1200,5", "1.200,5").replace("4100,5", "4.100,5"),
    "thousands spaces": EUROPEAN.replace("1200,5", "1\u00a0200,5"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands apostrophes": CLEAN.replace("1200.5", "1'200.5"),
    "exponents and signs": CLEAN.replace("1200.5", "+1.2005E+03"),
    "full-width digits": CLEAN.replace("990", "\uff19\uff19\uff10"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "titles": "Sales report,,,\n\n# Exported: 2024-07-01\n" + CLEAN,
    "title that is the response": "price,,,\nprice by area and zone\n" + CLEAN,
    "title with an open quote": 'Pipes, "12 inch\n' + SEMICOLONS,
    "metadata that names the response": "Response,price\nRows,6\n\n" + CLEAN,
    "long preamble": "remark\n" * 200 + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "code fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\n990", "\n\n   \n990") + "\n\n",
    "separator rows": CLEAN.replace("\n990", "\n,,,\n990") + ",,,\n,,,",
    "short separator rows": CLEAN + ",\n",
    "repeated header": CLEAN.replace("\n990", f"\n{HEADER}\n990"),
    "padded": by_cell(lambda cell: f" {cell} "),
    "quoted": by_cell(lambda cell: f'"{cell}"'),
    "quoted after a space": by_cell(lambda cell: f' "{cell}"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter on header": HEADER + ",\n" + BODY,
    "row names": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "response in capitals": CLEAN.replace("price", "PRICE"),
    "one decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    **{form: with_dates(form) for form in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d")},
    **{form: with_dates(form) for form in ("%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ")},
}


@pytest.mark.parametrize("variant", SAME)
def test_everyday_variants_give_the_clean_columns(read, variant):
    assert read(SAME[variant]) == COLUMNS


# The content, what its message must say, and the options that settle it.
SETTLED = {
    "units row": (
        f"{HEADER}\nEUR,m2,,\n{BODY}",
        "line 2: .*row of units.*--skip-after-header 1",
        {"skip_after_header": 1},
    ),
    "labelled totals": (
        CLEAN + "11892.5,275.25,Total,\n\n",
        "line 8: .*totals.*'Total'.*--skip-footer 1",
        {"skip_footer": 1},
    ),
    "totals and means": (
        CLEAN + ",,,\nSum:,275.25,,\nAverage,45.9,,\n",
        "line 9, column price: .*totals.*--skip-footer 2",
        {"skip_footer": 2},
    ),
    "labelled totals above means": (
        CLEAN + "11892.5,275.25,Total,\n1982.08,45.9,Mean,\n",
        "line 8: .*totals.*--skip-footer 2",
        {"skip_footer": 2},
    ),
    "labelled means": (
        CLEAN + "1982.08,45.9,Average,\n",
        "line 8: .*totals.*--skip-footer 1",
        {"skip_footer": 1},
    ),
    "bare totals": (
        CLEAN + "11892.5,275.25,,\n",
        "line 8: .*price is the sum.*--skip-footer 1",
        {"skip_footer": 1},
    ),
    "note below": (
        CLEAN + "\nSource: land registry\n",
        "line 9: .*--skip-footer 1",
        {"skip_footer": 1},
    ),
    "padded note below": (
        CLEAN + "Source: land registry,,,\n",
        "line 8, column price: .*--skip-footer 1",
        {"skip_footer": 1},
    ),
    "cp1252": (CLEAN.encode("cp1252"), "line 3: .*UTF-8.*--encoding", {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), "line 1: .*UTF-8.*--encoding", {"encoding": "utf-16"}),
    "currency": (
        HEADER + "\n" + "".join(f"${line}\n" for line in BODY.splitlines()),
        r"line 2, column price: '\$1200.5' .*--units '\$'",
        {"units": "$"},
    ),
    "unit words": (
        CLEAN.replace(",N", " m²,N").replace(",S", " m²,S"),
        "line 2, column area: .*--units m2",
        {"units": ["m²"]},
    ),
    "two-digit years": (
        with_dates("%d/%m/%y"),
        "line 2, column sold: '15/01/24' .*--date-format",
        {"date_format": "%d/%m/%y"},
    ),
    "other delimiter": (CLEAN.replace(",", "~"), None, {"delimiter": "~"}),
}


@pytest.mark.parametrize("variant", SETTLED)
def test_message_names_the_place_and_an_option_that_works(read, variant):
    content, message, options = SETTLED[variant]
    if message:
        with pytest.raises(hm.DataError, match=f"^sales.csv, {message}"):
            read(content)
    assert read(content, **options) == COLUMNS


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_three_digits_beside_semicolons_are_not_guessed(read, mark, other):
    content = f"price;n\n900;1\n1{mark}234;2\n"
    with pytest.raises(
        hm.DataError, match=rf"line 3, column price: .*1234 or.*--thousands \{mark}"
    ):
        read(content)
    assert read(content, thousands=mark)["price"] == [900, 1234]
    assert read(content, decimal=mark)["price"] == [900, 1.234]
    with pytest.raises(hm.DataError, match="--thousands"):
        read(content, decimal=other)


def test_other_cells_settle_the_marks(read):
    assert read("price;n\n1,234;2,5\n")["price"] == [1.234]
    assert read("price;n\n1.234;2.5\n")["price"] == [1.234]
    assert read("price;n\n1.234;1.000.000\n")["price"] == [1234]
    assert read('price,n\n"1,234","12,34,567.5"\n') == {"price": [1234], "n": [1234567.5]}


@pytest.mark.parametrize("cell", ["1,5", "12.34.5", "1,23,4"])
def test_digits_grouped_wrongly_are_refused(read, cell):
    with pytest.raises(hm.DataError, match="line 3, column price"):
        read(f"price;n\n1,200.5;1\n{cell};2\n", thousands=",")


def test_day_or_month_first_is_not_guessed(read):
    content = "price,sold\n1,01/02/1970\n2,03/01/1970\n"
    with pytest.raises(hm.DataError, match=r"line 2, column sold: .*month first.*--date-format"):
        read(content)
    assert read(content, date_format="%d/%m/%Y")["sold"] == [31, 2]
    assert read(content, date_format="%m/%d/%Y")["sold"] == [1, 59]


def test_impossible_date_is_refused(read):
    with pytest.raises(hm.DataError, match=r"line 3, column sold: '2024-02-31' is not a date"):
        read(CLEAN.replace("02-03", "02-31"))


def test_times_are_days_in_utc(read):
    content = "price,at\n1,1970-01-02 06:00:00\n2,1970-01-02T06:00:00+06:00\n3,\n"
    assert read(content)["at"] == [1.25, 1, None]


@pytest.mark.parametrize("spelling", ["", "NA", "n/a", "#N/A", "NaN", "NULL", ".", "?", " NA "])
def test_spellings_of_a_missing_value(read, spelling):
    found = read(CLEAN.replace("55.5,Süd", f"{spelling},{spelling}"))
    assert found["area"] == [30.25, None, 41.5, 90.5, 22, 35.5]
    assert found["zone"] == ["Nord", None, "None", "Nord", "Süd", "None"]


def test_none_is_missing_only_among_numbers(read):
    assert read("price,care\nNone,None\n2,Some\n") == {"price": [None, 2], "care": ["None", "Some"]}


def test_row_with_only_unused_cells_is_incomplete_and_not_blank(read):
    assert read("price,note\n1,a\n,b\n,\n3,c\n", names=["price"]) == {"price": [1, None, 3]}


def test_empty_line_within_a_single_column_is_a_missing_value(read):
    assert read("price\n1\n\n3\n\n\n") == {"price": [1, None, 3]}


def test_own_missing_values(read):
    assert read("price,n\n-999.0,1\n2,2\n", missing_values="-999")["price"] == [None, 2]
    assert read("price,n\n-,1\n-999,2\n3,3\n", missing_values=["-", -999])["price"] == [
        None,
        None,
        3,
    ]


def test_factors_keep_every_label(read):
    found = read("price,code,land\n1,007,NA\n2,7,EU\n3,,\n", factors=["code", "land"])
    assert found["code"] == ["007", "7", None]
    assert found["land"] == ["NA", "EU", None]


@pytest.mark.parametrize("cell", ["about 55", "#DIV/0!", "-", "<0.5", "(55.5)"])
def test_stray_word_never_makes_a_factor(read, cell):
    with pytest.raises(
        hm.DataError, match=r"line 3, column area: .*--missing-values.*--factors area"
    ):
        read(CLEAN.replace("55.5", cell))
    assert read(CLEAN.replace("55.5", cell), names=["price"]) == {"price": COLUMNS["price"]}


def test_numbers_outnumbered_by_one_word_are_still_numbers(read):
    with pytest.raises(hm.DataError, match="line 2, column x: 'low'"):
        read("price,x\n" + "1,low\n" * 9 + "2,1.5\n3,2.5\n")


def test_repeated_doses_and_truth_values_are_factors(read):
    found = read("price,dose,ok\n" + "1,10mg,TRUE\n2,20mg,false\n" * 2)
    assert found["dose"] == ["10mg", "20mg"] * 2
    assert found["ok"] == [True, False] * 2


def test_levels_that_look_like_slips_are_reported(read):
    content = CLEAN.replace("Nord", "nord.", 1)
    with pytest.warns(hm.HatmatrixWarning, match=r"column zone: 'nord\.' and 'Nord'"):
        assert read(content)["zone"][0] == "nord."
    assert read(content, factors="zone")["zone"][0] == "nord."


@pytest.mark.parametrize(
    "content",
    [
        "price,g\n1,a\n2,a\n3,b\n6,b\n",
        "price,x\n1,0\n2,1\n3,0\n6,1\n",
        "price,firm\n1,Shell\n2,BP\n4,Eni\n5,Total\n",
        "price,knee\n1,Total\n2,Partial\n4,Partial\n3,Total\n",
    ],
)
def test_observations_are_not_taken_for_totals(read, content):
    assert len(read(content)["price"]) == 4


def test_last_row_can_be_declared_an_observation(read):
    content = "price,firm\n1,Shell\n2,BP\n4,Eni\n7,Total\n"
    with pytest.raises(hm.DataError, match="totals"):
        read(content, names=["price"])
    assert read(content, skip_footer=0)["price"] == [1, 2, 4, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "sales.csv is empty"),
        (CLEAN.replace("55.5,", "55,5,"), "line 3: the row has 5 cells, but the header .* has 4"),
        (CLEAN.replace("55.5,", ""), "line 3: the row has 3 cells"),
        (CLEAN.replace(".", ","), "line 2: the row has 6 cells"),
        (CLEAN.replace("Süd", '"Süd', 1), "line 3"),
        ('price,x,g\n1,2,a\n2,3,"b\n3,4,a\n4,5,b\n', "line 3.*quote"),
        ('price,g\n1,a\n2,"\n3,"\n4,b\n', "line 3.*quote"),
        ('price,g\n1,a\n2,"b\n3,"c\n4,d\n', "line 3.*quote"),
        ('price,g\n1,a\n2,"b\n3,"c"\n4,d\n', "line 3.*quote"),
        ('price,g\n1,a\n2,"b\n3,c', "line 3.*quote"),
        ("price,x\n" + "1,2,3\n" * 3000, "line 2: the row has 3 cells"),
        ("price,x\n10,5,1\n11,5,2\n", "line 2: the row has 3 cells"),
        (CLEAN.replace("zone", "area"), "2 columns named 'area'"),
    ],
)
def test_broken_files(read, content, message):
    with pytest.raises(hm.DataError, match=message):
        read(content)


def test_header_alone_gives_no_rows(read):
    assert read(HEADER) == {name: [] for name in COLUMNS}


def test_skip_rows_overrides_the_search(read):
    assert read("price,area,zone,sold\nold,old,old,old\n" + CLEAN, skip_rows=2) == COLUMNS


def test_names_keep_their_spelling(read):
    content = '"prix, net";"aire\n(m²)";M;m\n1;2;3;4\n'
    assert list(read(content, ("prix, net", "m"))) == ["prix, net", "aire (m²)", "M", "m"]


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ";;"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"skip_rows": -1},
        {"date_format": "%Q"},
        {"factors": "absent"},
    ],
)
def test_bad_options_are_named(read, options):
    with pytest.raises(hm.DataError, match=next(iter(options))):
        read(CLEAN, **options)


@pytest.mark.usefixtures("small_blocks")
class TestLaterBlocks:
    ROWS = "".join(f"{n},{n % 7},a\n" for n in range(400))

    def test_new_level_and_first_fraction(self, read):
        found = read(f"price,x,g\n{self.ROWS}0.5,n/a,late\n")
        assert found["price"] == [*range(400), 0.5]
        assert (found["x"][-1], found["g"][-2:]) == (None, ["a", "late"])

    @pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
    def test_stray_word_has_its_line(self, read, end):
        content = f'Title\n\nprice,x,g\n1,2,"two\nlines"\n{self.ROWS}\n1,oops,a\n{self.ROWS}'
        with pytest.raises(hm.DataError, match="line 407, column x: 'oops'"):
            read(content.replace("\n", end))

    def test_other_encoding_has_its_line(self, read):
        with pytest.raises(hm.DataError, match=r"line 402: .*--encoding"):
            read(f"price,x,g\n{self.ROWS}1,2,é\n".encode("cp1252"))

    def test_mark_that_the_first_rows_left_open(self, read):
        with pytest.raises(hm.DataError, match=r"line 402, column price: '1\.234' could be"):
            read(f"price,x,g\n{self.ROWS}1.234,1,a\n".replace(",", ";"))

    def test_column_that_starts_empty(self, read):
        found = read("price,g,x\n" + "1,,\n" * 400 + "2,a,3\n")
        assert (found["g"][-2:], found["x"][-2:]) == ([None, "a"], [None, 3])

    def test_numbers_after_a_long_run_of_one_word(self, read):
        with pytest.raises(hm.DataError, match=r"line 402, column g: .*words to numbers"):
            read(f"price,x,g\n{self.ROWS}1,1,2.5\n1,1,3.5\n")

    def test_totals_of_all_the_blocks(self, read):
        with pytest.raises(hm.DataError, match=r"line 402: .*totals"):
            read(f"price,x,g\n{self.ROWS}79800,1197,\n")

    def test_open_quote_in_an_unused_column(self, read):
        with pytest.raises(hm.DataError, match=r"line 402: a quote"):
            read(f'price,x,g\n{self.ROWS}1,1,"a\n{self.ROWS}', names=["price"])

    def test_short_row_has_its_line(self, read):
        with pytest.raises(hm.DataError, match="line 405: the row has 2 cells"):
            read(f'price,x,g\n \n1,2,"a\nb"\n{self.ROWS}1,1\n{self.ROWS}')

    @pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
    def test_aligned_columns(self, read, end):
        content = f"price,x,g\n{self.ROWS}".replace(",", " \t ").replace("\n", f" {end}  ")
        assert read(content)["price"] == list(range(400))

    def test_inch_mark_among_cells_of_several_lines(self, read):
        rows = '1,2,"two,\nlines"\n' * 200
        found = read(f'price,x,g\n{rows}1,1,5" pipe\n{rows}')
        assert found["g"] == ["two,\nlines"] * 200 + ['5" pipe'] + ["two,\nlines"] * 200

    def test_inch_marks_do_not_open_quotes(self, read):
        found = read("price,x,g\n" + self.ROWS + '1,1,5" pipe\n' + self.ROWS)
        assert found["g"] == ["a"] * 400 + ['5" pipe'] + ["a"] * 400


@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False), st.text('ab,;"\n', max_size=6)),
        min_size=1,
        max_size=60,
    ),
    st.sampled_from([",.", ";,", "\t."]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_pandas_writes_is_read_back_exactly(tmp_path_factory, rows, marks, end):
    columns = {"price": [x for x, _ in rows] * 5, "g": [f"<{label}>" for _, label in rows] * 5}
    path = tmp_path_factory.mktemp("round") / "table.csv"
    pd.DataFrame(columns).to_csv(path, sep=marks[0], decimal=marks[1], lineterminator=end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "BLOCK_BYTES", 512)
        assert read_source(hm.csv_file(path, decimal=marks[1], factors="g")) == columns


def test_glob_joins_files_of_any_layout_in_numerical_order(tmp_path):
    folder = tmp_path / "ventes d'été (2)"
    folder.mkdir()
    (folder / "part-2.csv.gz").write_bytes(gzip.compress(b"g;price\na;1,5\n"))
    (folder / "part-3.csv").write_text("price,g\n")
    (folder / "part-10.csv").write_text("Title\nprice,g,extra\n2.5,b,0\n")
    assert read_source(folder / "part-*") == {"g": ["a", "b"], "price": [1.5, 2.5]}
    (folder / "part-11.csv").write_text("price,h\n1,a\n")
    with pytest.raises(hm.DataError, match=r"part-11\.csv has no column 'g'"):
        read_source(folder / "part-*")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "there is no file"),
        ("*.tsv", None, "no file matches"),
        ("book.xlsx", b"PK", r"book\.xlsx cannot be read"),
        ("book.ods", b"PK", "save it as .xlsx or CSV"),
        ("survey.dta", b"no", r"survey\.dta cannot be read"),
        ("survey.sav", b"no", r"survey\.sav cannot be read"),
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-20], r"cut\.csv\.gz cannot be read"),
        ("text.parquet", CLEAN.encode(), r"text\.parquet cannot be read"),
        ("", None, "is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_paths(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(hm.DataError, match=message):
        read_source(tmp_path / name)


@pytest.mark.usefixtures("small_blocks")
class TestUnusedColumns:
    """In the middle of a large file only the used columns are read, wherever a piece may end."""

    ROWS = "".join(f"{n},{n % 7},a\n" for n in range(300))

    def test_stray_quotes_hide_no_rows(self, read):
        for shift in range(0, 90, 2):
            rows = self.ROWS + "1,1,a\n" * shift
            with pytest.raises(hm.DataError, match=f"line {302 + shift}: a quote"):
                read(f'price,x,g\n{rows}1,",a\n2,",a\n{self.ROWS}', names=["price"])

    def test_cell_of_several_lines_is_one_row(self, read):
        for shift in range(90):
            rows = self.ROWS + "1,1,a\n" * shift
            found = read(f'price,x,g\n{rows}1,1,"a\n2,2,b"\n{self.ROWS}', names=["price"])
            assert found["price"] == [*range(300), *[1] * (shift + 1), *range(300)]

    @pytest.mark.parametrize(
        ("row", "values"),
        [
            (",,", []),
            ("price,x,g", []),
            (",,a", [None]),
            ("NA,1,a", [None]),
            ("-999.0,1,a", [None]),
            (" 2.5 ,1,a", [2.5]),
        ],
    )
    @pytest.mark.parametrize("marks", [",.", ";,"])
    def test_odd_row(self, read, row, values, marks):
        content = f"price,x,g\n0.5,1,a\n{self.ROWS}{row}\n{self.ROWS}"
        found = read(
            content.translate(str.maketrans(",.", marks)), names=["price"], missing_values="-999"
        )
        assert found["price"] == [0.5, *range(300), *values, *range(300)]

    def test_point_among_decimal_commas(self, read):
        rows = self.ROWS.replace(",", ";")
        with pytest.raises(hm.DataError, match=r"line 303, column price: '1\.234'"):
            read(f"price;x;g\n0,5;1;a\n{rows}1.234;1;a\n{rows}")

    def test_bad_date_beside_numbers_has_its_line(self, read):
        rows = self.ROWS.replace("a", "2024-01-15")
        with pytest.raises(hm.DataError, match="line 302, column g: 'soon'"):
            read(f"price,x,g\n{rows}1,1,soon\n{rows}")
