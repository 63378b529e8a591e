import contextlib
import random

import pytest

from factfold.ir import FactfoldError, FileError
from factfold.solver import Buffer, load_buffers, pack

PLAIN = "id,lower,upper,size\na,0,2,1024\nb,1,3,4\n"


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "in.csv"
    path.write_bytes(text.encode(encoding))
    return load_buffers(path)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", "   ", " , ")),
        "sep=;\nMy buffers\n\nSIZE;Upper;Lower;ID;note\n1024;2;0;a;x\n;;;\n4;3;1;b\n",
        "# id,lower,upper,size\n# sizes in bytes\na,0,2,1024 # big\n\nb,1,3,4,\n",
        '"buffer_id","lower","upper","size"\n"a","0","2.0","1.024e3"\n"b",1,3,4',
        ",id,lower,upper,size,offset\n0,a,0,2,1024,0\n,id,lower,upper,size,offset\n1,b,1,3,4,9\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert load(tmp_path, text) == [Buffer("a", 0, 2, 1024), Buffer("b", 1, 3, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,0,2,8\n", "no header"),
        ("id,lower,upper,size,size\n", ":1: the column 'size' appears twice"),
        (PLAIN + "a,0,1,1\n", ":4: the id 'a' is already used on line 2"),
        (PLAIN + "\nc,0,1\n", ":5: the size is missing"),
        (PLAIN + "c,0,1,1,024\n", ":4: it has 5 cells under 4 columns"),
        (PLAIN + "c,0,1,1.000\n", ":4: the size is '1.000'"),
        (PLAIN + "c,0,1,1.05E+06\n", ":4: the size is '1.05E"),
        (PLAIN + "Total,1,5,1028\n", ":4: this looks like a row of totals"),
        (PLAIN + "c,2,2,1\n", ":4: buffer 'c': upper"),
        ("id,lower,upper,size,gaps\na,0,9,4,3\n", ":2: the gap is '3'"),
        ("id,lower,upper,size,gaps\na,0,9,4,3-12\n", ":2: buffer 'a': its gaps"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(FileError, match=message):
        load(tmp_path, text)


def test_a_saved_placement_reads_back(tmp_path):
    buffers = [Buffer(name, 0, 1, 4) for name in ("a", "#b", 'c,"d"', "é")]
    pack(buffers, 16).save(tmp_path / "out.csv")
    assert load_buffers(tmp_path / "out.csv") == buffers
    assert (
        (tmp_path / "out.csv")
        .read_text("utf-8")
        .startswith("id,lower,upper,size,offset\na,0,1,4,0\n")
    )


def test_damaged_files_raise_only_factfold_errors(tmp_path):
    draw, accepted = random.Random(0), 0
    for _ in range(400):
        text = list(PLAIN)
        for _ in range(draw.randint(1, 4)):
            text[draw.randrange(len(text))] = draw.choice(
                ['"', "", "9" * 50, *",;\n\r\t #e.-²\x0c"]
            )
        with contextlib.suppress(FactfoldError):
            accepted += bool(load(tmp_path, "".join(text)))
    assert 0 < accepted < 400
