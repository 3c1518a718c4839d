import csv
import io
import json
from random import Random

import pytest

from evaluation.answer_files import read_answers
from simulators.kinds import UserError

ANSWERS = {"t1_a": '{"value":[1,2]}', "t1_b": "It is 3;\nabout é", "t1_c": ""}


def table(answers=ANSWERS, separator=",", header=("id", "output")):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *answers.items()])
    return text.getvalue()


def read(data):
    return {key: answer.output for key, answer in read_answers(data).items()}


LINES = "".join(
    json.dumps({"id": k, "output": v}, ensure_ascii=False) + "\n" for k, v in ANSWERS.items()
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\r\n" + LINES.replace("\n", "\r\n\r\n").replace('"id"', '"ID"'),
        table(),
        table(separator=";"),
        table(separator="\t", header=(" ID ", "Output", "", "")),
        "sep=;\r\n" + table(separator=";") + ";\r\n\r\n",
        "My answers, second try\n\n" + table().replace("t1_a", "T1_A"),
        "[draft] answers\n" + table(),
    ],
)
def test_files_as_people_save_them_read_alike(text, encoding):
    assert read(text.encode(encoding)) == ANSWERS


def test_any_text_survives_a_table():
    random = Random(0)
    for _ in range(200):
        answers = {
            f"i{n}": "".join(random.choices('a1 ,;"\n\t{}é−', k=9)).strip() for n in range(4)
        }
        assert read(table(answers, random.choice(",;\t")).encode()) == answers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,output\na,1\n\nA,2", "line 4 repeats the id A of line 2"),
        ('id,output\na,{"value":[1,2]}', "line 2 has more cells"),
        ('id,output\na,"1\nb,2\nc,3', "line 2 opens a double quote"),
        ("id,output\n,1", "line 2 has no id"),
        ("name,answer\na,1", "names the columns id and output"),
        ('{"id":"a","output":"1"}\n{"id":"b"}', "line 2 has no 'output'"),
        ('{"id":"a","output":"1"}\n{"id":', "line 2 is not a JSON object"),
        ('[{"id":"a","output":"1"}]', "one on each line"),
        ("id,output\n", "no answers"),
    ],
)
def test_a_bad_file_is_refused_by_line(text, message):
    with pytest.raises(UserError, match=message):
        read_answers(text.encode())
