"""Edits to a text table change only the cells that they name."""

import pytest

from trackassess.config import load_config
from trackassess.io.opening import OpenedFile
from trackassess.io.rewriting import TableRewriter
from trackassess.io.source_file import SourceFile


def update_object(text, object_id, values):
    config = load_config(None)
    source_file = SourceFile(OpenedFile.from_bytes("a.csv", ".csv", text.encode()), "truth", config.truth, config)
    rewriter = TableRewriter(source_file)
    rewriter.update_row(source_file.table.frame.filter(id=object_id)["row"].item(), values)
    return rewriter.encode_rows().decode()


@pytest.mark.parametrize("padding", ["", " "])
@pytest.mark.parametrize("footer", ["", "\n", "# end\n# of file\n"])
def test_edit_after_a_quoted_line_break_changes_the_right_record(padding, footer):
    text = f'time,id,x,y,remark\n0,a,1,2,{padding}"two\nlines"\n0,b,3,4,\n0,c,5,6,\n{footer}'
    assert update_object(text, "b", {"x": 9.0}) == text.replace("b,3", "b,9")


def test_negative_number_with_an_exponent_is_not_escaped_as_a_formula():
    edited = update_object("time,id,x,y\n0,a,1.5e-07,2\n", "a", {"x": -2.5e-7})
    assert float(edited.splitlines()[1].split(",")[2]) == -2.5e-7
