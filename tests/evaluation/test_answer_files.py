import csv
import io
import json
from random import Random

import pytest

from evaluation.models.answer_files import read_answers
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
        (" \n", "no answers"),
        ('```json\n{"id":"a","output":"1"}\n```', "before the JSON on line 2"),
    ],
)
def test_a_bad_file_is_refused_by_line(text, message):
    with pytest.raises(UserError, match=message):
        read_answers(text.encode())


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def choice(content="42", **more):
    return {"message": {"role": "assistant", "content": content}} | more


def batch(name="a", status=200, **body):
    response = {"status_code": status, "body": body}
    return {"id": "batch_req_1", "custom_id": name, "response": response, "error": None}


def sample(*choices, epoch=1, **more):
    return {"id": "a", "epoch": epoch, "output": {"model": "m", "choices": choices}} | more


def logged(resps, **more):
    return {"doc_id": 0, "doc": {"id": "a"}, "resps": resps, "filtered_resps": ["7"]} | more


THOUGHT = {"type": "reasoning", "reasoning": "It may be 7."}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "42"}]}


@pytest.mark.parametrize(
    "records",
    [
        [batch(choices=[choice(finish_reason="stop"), choice("7")])],
        [batch(status="200", choices=[choice()])],
        [batch(choices=[{"text": " 42", "finish_reason": "stop"}])],
        [batch(output=[THOUGHT, SAID])],
        [batch(status=429), batch(choices=[choice()]), batch(status=500)],
        [sample(choice([THOUGHT, {"type": "text", "text": "42"}]))],
        [sample(choice("7"), epoch=2), sample(choice())],
        [sample(choice("attachment://f00"), attachments={"f00": "42"})],
        [{"version": 2, "eval": {}, "samples": [sample(choice())]}],
        [logged([["42", "7"]], filter="strict"), logged([["42", "7"]], filter="flexible")],
        [{"id": "a", "output": ["42"]}],
        [{"id": "a", "output": 42, "error": 0.5}],
        [{"id": "a", "output": [{"role": "user", "content": "7"}, choice()["message"]]}],
    ],
)
def test_the_reply_is_found_in_what_other_tools_write(records):
    [answer] = read_answers(lines(*records)).values()
    assert (answer.id, answer.output, answer.cut_off, answer.failure) == ("a", "42", False, "")


def test_a_list_of_numbers_is_one_answer_and_a_list_of_texts_is_several():
    outputs = {"a": [1, 2], "b": ["1", "2"], "c": ["It is 1", "It is 2"], "d": []}
    data = lines(*({"id": name, "output": output} for name, output in outputs.items()))
    assert read(data) == {"a": "[1, 2]", "b": '["1", "2"]', "c": "It is 1", "d": ""}


def test_an_indented_log_of_inspects_is_read():
    log = {"version": 2, "eval": {}, "samples": [sample(choice())]}
    assert read(json.dumps(log, indent=2).encode()) == {"a": "42"}


@pytest.mark.parametrize(
    "record",
    [
        batch(choices=[choice(finish_reason="length")]),
        batch(choices=[choice(None, finish_reason="length")]),
        batch()
        | {
            "response": {
                "body": {
                    "output": [THOUGHT],
                    "status": "incomplete",
                    "incomplete_details": {"reason": "max_output_tokens"},
                }
            }
        },
        sample(choice(stop_reason="max_tokens")),
        sample(choice(stop_reason="model_length")),
        sample(limit={"type": "token", "limit": 10}),
        {"id": "a", "output": "42", "finish_reason": "length"},
    ],
)
def test_a_reply_that_ran_out_of_tokens_is_cut_off(record):
    answer = read_answers(lines(record))["a"]
    assert answer.cut_off and not answer.failure


@pytest.mark.parametrize(
    ("record", "failure"),
    [
        (batch() | {"response": None, "error": {"code": "x", "message": "Expired."}}, "Expired."),
        (batch(status=429, error={"message": "Slow down."}), "status 429, Slow down."),
        (batch(error={"message": "Overloaded."}), "Overloaded."),
        (batch(choices=[]), "the response has no choices"),
        (batch(choices=[choice(finish_reason="error")]), "it ended with error"),
        (sample(choice(), error={"message": "Timeout", "traceback": "…"}), "Timeout"),
        (sample(choice(stop_reason="content_filter")), "it ended with content_filter"),
        ({"id": "a", "output": None, "error": "Timeout"}, "Timeout"),
    ],
)
def test_a_failed_request_is_no_reply(record, failure):
    answer = read_answers(lines(record))["a"]
    assert (answer.output, answer.failure) == ("", failure)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lines({"custom_id": "a", "method": "POST", "body": {}}), "line 1 is a request"),
        (lines(batch(choices=[3])), "line 1 does not hold a reply .* OpenAI Batch API"),
        (lines(logged([[["-2.0", "False"]]])), "generate_until"),
        (lines(logged([["42"]], doc={})), "line 1 has no doc.id"),
        (lines(logged([["42"]]), logged([["7"]])), "line 2 repeats the id a"),
        (lines(sample(choice()), sample(choice("7"))), "line 2 repeats the id a"),
        (lines({"version": 2, "eval": {}}), "holds no samples"),
        (b"PK\x03\x04", "inspect log dump"),
        (b"\n" * 2**21, "2,097,152 lines, empty ones included; the limit is 1,000,000"),
        (b"{}\r\n" * 2**20, "the limit is 1,000,000"),
        (b'{"id": "a", "output": [' + b"[]," * 2**21, "limit of 3,000,000"),
    ],
    ids=range(11),
)
def test_an_unfit_file_of_another_tool_is_refused_with_the_cause(data, message):
    with pytest.raises(UserError, match=message):
        read_answers(data)


def test_damaged_records_are_read_or_refused_but_never_crash():
    random, refused = Random(0), 0

    def damaged(value):
        if random.random() < 0.08:
            return random.choice([None, 1, "x", [], {}, [[]], True, {"type": {}}])
        if isinstance(value, dict):
            return {key: damaged(entry) for key, entry in value.items()}
        return list(map(damaged, value)) if isinstance(value, list | tuple) else value

    records = [
        batch(choices=[choice(finish_reason="stop")]),
        batch(output=[THOUGHT, SAID]),
        sample(choice([THOUGHT, {"type": "text", "text": "42"}]), limit=None),
        logged([["42"]]),
    ]
    for record in records * 200:
        try:
            assert all(type(text) is str for text in read(lines(damaged(record))).values())
        except UserError:
            refused += 1
    assert 100 < refused < 700
