"""A table is read if it can mean only one matrix, and else refused with a way out that works."""

import io

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from autoptx.errors import MatrixError
from autoptx.matrix import load_matrix
from autoptx.matrix.files import read_text
from autoptx.matrix.market import EXAMPLE_BANNER

A = [[0, -5.5, 0], [0, 0, 6]]
STENCIL = 2 * np.eye(5) - np.eye(5, k=1) - np.eye(5, k=-1)


def read(text):
    return read_text(io.StringIO(text), "a.txt").tolist()


def saved(a, number="%.17g", delimiter=" "):
    np.savetxt(text := io.StringIO(), a, number, delimiter)
    return text.getvalue()


SAME = {
    "fortran": "% by MATLAB\n\n  0  -5.5D+00 0\n 0 0 6 # last",
    "commas and blanks": "0, -5.5, 0\n0, 0, 6\n",
    "commas and tabs": "0,\t-5.5,\t0\n0,\t0,\t6\n",
    "indented by a tab": "\t0 -5.5 0\n\t0 0 6\n",
    "empty cells around": ";;;;\n0;-5.5;0;;\n0;0;6;;\n;;;;\n",
    "all quoted": '\ufeff"0","-5.5","0"\r\n"0","0","6"\r\n',
    "trailing tabs": "0\t-5.5\t0\t\n0\t0\t6\t\n",
    "utf-16": "0\t-5.5\t0\r\n0\t0\t6\r\n".encode("utf-16"),
    "latin-1 header": "Maß;Höhe;Größe\n0;-5,5;0\n0;0;6\n".encode("latin-1"),
    "decimal commas and tabs": "0\t-5,5\t0\n0\t0\t6\n",
    "decimal commas and blanks": "0 -5,5 0\n0 0 6\n",
    "decimal commas in quotes": '0,"-5,5",0\n0,0,6\n',
    "titles": "Table 1\nOrder of 2 3 4 5\n2024-01-05\n-----\nA =\n0 -5.5 0\n0 0 6\n",
    "spreadsheet": "sep=;\nStiffness, order 3;;\n;;\nx;y %;z\nm;m;m\n0;-5,5;0\n0;0;6\n",
    "size": "2 3\n0 -5.5 0\n0 0 6\n",
    "row names": "top,0,-5.5,0\nlower left node,0,0,6\n",
    "pandas": ",0,1,2\n0,0.0,-5.5,0.0\n1,0.0,0.0,6.0\n",
    "pandas, filtered": ",0,1,2\n7,0.0,-5.5,0.0\n3,0.0,0.0,6.0\n",
    "pandas, no index": "0,1,2\n0.0,-5.5,0.0\n0.0,0.0,6.0\n",
    "pandas, names and tabs": "\ta\tb\tc\n0\t0.0\t-5.5\t0.0\n1\t0.0\t0.0\t6.0\n",
    "pandas, blanks": " 0 1 2\n0 0.0 -5.5 0.0\n1 0.0 0.0 6.0\n",
    "pandas, named index": "point,0,1,2\n0,0.0,-5.5,0.0\n1,0.0,0.0,6.0\n",
    "pandas, saved twice": "Unnamed: 0,a,b,c\n0,0.0,-5.5,0.0\n1,0.0,0.0,6.0\n",
    "write.table": '"a b" "c" "d"\n"1" 0 -5.5 0\n"2" 0 0 6\n',
    "write.table, no quotes": "V1 V2 V3\n1 0 -5.5 0\n2 0 0 6\n",
    "write.table, no header": '"4" 0 -5.5 0\n"9" 0 0 6\n',
    "write.csv, numbers as names": '"10","20","30"\n0,-5.5,0\n0,0,6\n',
    "write.csv2": '"";"V1";"V2";"V3"\n"1";0;-5,5;0\n"2";0;0;6\n',
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_matrix(tmp_path, form):
    content = SAME[form]
    (tmp_path / "a.CSV").write_bytes(content.encode() if isinstance(content, str) else content)
    assert load_matrix(tmp_path / "a.CSV").tolist() == A


PLAIN = {
    "one number": [[7]],
    "one row": [[1, 2, 3]],
    "one column": [[1], [0.5], [0.25]],
    "swap": [[0, 1], [1, 0]],
    "one fraction": [[1, 2], [3, 4.5]],
    "identity": np.eye(3),
    "from zero": np.arange(12).reshape(3, 4),
    "from one": np.arange(1, 13).reshape(4, 3),
    "products": np.outer([1, 2, 3], [1, 2, 3]),
    "stencil": STENCIL,
    "hilbert": scipy.linalg.hilbert(3),
    "prolongation": [[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]],
    "translation": [[1, 0, 0.5], [0, 1, 0.25], [0, 0, 1]],
    "line fit": np.vander(np.arange(5), 2),
    "falling powers": np.vander(np.arange(5), 3),
    "rising powers": np.vander(np.arange(5), 3, increasing=True),
    "digits": [[3, 1, 4], [1, 5, 9], [2, 6, 5], [3, 5, 8], [9, 7, 9]],
}


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize(("number", "delimiter"), [("%.18e", " "), ("%.17g", ",")])
def test_a_plain_matrix_is_read_whole(name, number, delimiter):
    assert np.array_equal(read(saved(PLAIN[name], number, delimiter)), PLAIN[name])


@pytest.mark.parametrize("seed", range(20))
def test_labels_are_left_out_of_a_table_of_any_shape(seed):
    random = np.random.default_rng(seed)
    m, k = random.integers(1, 60), random.integers(2, 70)
    a = random.normal(size=(m, k)) * (random.random((m, k)) < 0.5)
    delimiter = str(random.choice([*",;\t"]))
    header = delimiter + saved([np.arange(k)], delimiter=delimiter)
    text = header + saved(np.column_stack([np.arange(m), a]), delimiter=delimiter)
    assert np.array_equal(read(text.replace(".", ",") if delimiter == ";" else text), a)


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1.5,2.5,3.5\n",
        "0,1,2,3\n2,-1,0,0\n-1,2,-1,0\n",
        "0,1\n2,-1\n-1,2\n0,-1\n",
        "1,2,3\n0.5,0,0\n0,0.25,1\n",
        "10,20,40\n0.5,0.0,0.0\n0.0,0.25,1.0\n",
        "3,2\n0.5,1.5\n2.5,3.5\n4.5,5.5\n",
        "0\n0.5\n1.5\n",
    ],
)
def test_a_doubtful_header_is_refused_and_both_ways_out_work(text):
    whole = np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2)
    with pytest.raises(MatrixError, match=r"line 1: .* header"):
        read(text)
    assert np.array_equal(read("#" + text), whole[1:])
    assert np.array_equal(read(f"{whole[0, 0]}{text.lstrip('0123456789')}"), whole)


@pytest.mark.parametrize(
    ("heading", "text"),
    [
        ("", "0,1.5,0.0,2.0\n1,0.0,4.0,0.5\n"),
        ("", "0,2,-1,0,0\n1,-1,2,-1,0\n2,0,-1,2,-1\n"),
        ("", "1,2,-1,0\n2,-1,2,-1\n3,0,-1,2\n"),
        ("", "1,0.5,0\n2,0,0.25\n3,1,1\n"),
        ("", "10,0.5,0.0\n20,0.0,0.25\n25,1.0,1.0\n"),
        ("x,a,b\n", "1,0.5,0\n2,0,0.25\n3,1,1\n"),
        ("id,a,b\n", "7,0.5,0\n3,0,0.25\n"),
        ("a,b,c\n", "1,0.5,0,0\n2,0,0.25,1\n"),
    ],
)
def test_doubtful_row_numbers_are_refused_and_the_way_out_works(heading, text):
    whole = np.loadtxt(io.StringIO(text), delimiter=",")
    with pytest.raises(MatrixError, match=r"line \d: the first column may be row numbers"):
        read(heading + text)
    assert np.array_equal(read(heading + text.replace(",", ".0,", 1)), whole)


@pytest.mark.parametrize("a", [STENCIL, abs(STENCIL), 1.25 * STENCIL, np.diag([0.5, 1.5, 2])])
@pytest.mark.parametrize("number", ["%.17g", "%.7e", "%d %d %.2f"])
def test_coordinates_are_refused_in_any_order_and_the_way_out_works(a, number):
    entries = scipy.sparse.coo_array(a)
    by_row = np.column_stack([entries.row + 1, entries.col + 1, entries.data])
    size = f"{len(a)} {len(a)} {len(by_row)}\n"
    for lines in (by_row, by_row[:, [1, 0, 2]], np.random.default_rng(0).permutation(by_row)):
        text = saved(lines, number)
        for table in (text, "from to weight\n" + text, size + text):
            with pytest.raises(MatrixError, match="coordinates"):
                read(table)
        assert np.array_equal(read(f"{EXAMPLE_BANNER}\n{size}{text}"), a)


REFUSED = {
    "coordinates from zero": ("0,0,2.5\n0,1,1.0\n1,1,2.5\n", "coordinates"),
    "coordinates by name": ("row,col,value\n7,90,3\n", "coordinates"),
    "a diagonal by name": ("row,col,value\n1,1,3\n2,2,5\n", "coordinates"),
    "coordinates with an index": (",a,b,c\n0,1,1,2.5\n1,1,2,0.5\n2,2,2,2.5\n", "coordinates"),
    "spconvert's last line": ("1 1 2\n2 1 1\n2 2 2\n3 3 2\n4 4 0\n", "coordinates"),
    "ragged": ("1 2\n\n3\n4 5", "line 3: .* columns"),
    "short first row": ("1 2\n3 4 5\n6 7 8\n", "line 1: .* columns"),
    "wrong size": ("3 3\n3 4 5\n6 7 8\n", "line 1: .* size"),
    "gaps": ("1\t\t\n\t1\t\n\t\t1\n", "line 1: .* empty"),
    "empty corner": (",1,2\n3,4,5\n6,7,8\n", "line 1: .* empty"),
    "empty first column": (",0,1\n,2,3\n", "empty"),
    "empty last column": ("a,b,c\n1.5,2,\n3,4,\n", "line 1: .* empty"),
    "empty first row": (",a,b\nx,,\ny,1,2\nz,3,4\n", "line 2: .* empty"),
    "two columns of labels": (",,a,b\n0,0,1.5,2\n0,1,3,4\n", "one column of row labels"),
    "missing first row": ("NA NA\n1 2\n3 4\n", "line 1: .* 'NA' is not"),
    "missing first column": ("NA,1,2\nn/a,3,4\n", "line 1: .* 'NA' is not"),
    "mistake in the first row": ("l,2,3\n4,5,6\n7,8,9\n", "line 1: .* 'l' is not"),
    "words before the first row": ("A = 1 2 3\n4 5 6\n7 8 9\n", "line 1: .* 'A' is not"),
    "fractions": ("1/3 2/3\n1 0\n0 1\n", "line 1: .* '1/3' is not"),
    "a scale": ("1.0e+03 *\n1.5 2 3\n4 5 6\n", "line 1"),
    "total": ("1,2\n3,4\nTotal,6\n", "line 3: .* 'Total' is not"),
    "two tables": ("a,b\n1,2\na,b\n3,4\n", "line 3"),
    "underscore": ("1_0 2\n3 4\n", "'1_0' is not"),
    "far down": ("1.5 2\n" * 99 + "3 x\n", "line 100: .* 'x' is not"),
    "thousands or decimals": ("5\t1,234\n2,500\t0\n", "line 1: '1,234' .* thousands"),
    "points and commas": ("1.234;0\n0;2,5\n", "line 2: '2,5' .* points"),
    "grouped": ("1.234,5;0\n0;2,5\n", "line 1: .* thousands"),
    "grouped by blanks": ("5\t1 234\n6\t2 345\n", "line 1: .* thousands"),
    "error": ("#DIV/0!,2\n3,4", "line 1: '#DIV/0!"),
    "percent": ("1,5%\n3,4%", "line 1: .* percentage"),
    "nan": ("1,2\n3,nan", "row 2, column 2"),
    "overflow": ("0 3 2\n1 3 1e999\n3 1e999 1e999", "row 2, column 3"),
    "prose": ("See the\nother file\n", "line 2: .* not a decimal number"),
    "blank": (",,\n", "empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, name):
    text, cause = REFUSED[name]
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(MatrixError, match=f"a.csv: .*{cause}"):
        load_matrix(tmp_path / "a.csv")
