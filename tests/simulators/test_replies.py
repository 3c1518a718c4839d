"""The reader gives a reply's final answer or nothing, and never another number."""

import json
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from evaluation.asking import final_text, grade_reply
from evaluation.diagnostics.maps.driving import written_routes
from evaluation.protocols import Reply
from simulators.lever.world import Lever
from simulators.orbits import outcomes
from simulators.point_mass.grading import read_answer
from simulators.point_mass.world import PointMass
from simulators.reading import Unreadable, without_reasoning
from simulators.seating import Seating
from simulators.taxi.world import Taxi
from simulators.weights.world import Weights
from tests.fixtures.models import Scripted
from tests.simulators import more_reply_forms, reply_forms

STATE = {"objects": [{"id": "o0", "position": [1.2], "velocity": [-5.0]}]}


def read(text, gold=None, quantity="force"):
    subject = "o0" if quantity == "force" else ""
    try:
        answer = read_answer(final_text(Reply(text, "")), gold or {"value": [0]}, quantity, subject)
    except Unreadable:
        return None
    return answer.get("value", answer)


@pytest.mark.parametrize("text", reply_forms.READABLE)
def test_a_usual_form_is_read(text):
    assert read(text) == [reply_forms.FORCE]


@pytest.mark.parametrize("text", reply_forms.AMBIGUOUS)
def test_an_ambiguous_form_is_never_another_number(text):
    assert read(text) in (None, [reply_forms.FORCE])


@pytest.mark.parametrize("text", reply_forms.EMPTY)
def test_a_reply_without_an_answer_gives_nothing(text):
    assert read(text) is None


def read_as(sort, text):
    if sort == "orbits":
        steps = outcomes.read(text)
        return steps if len(steps) == 3 else None
    if world := {"lever": Lever(), "seating": Seating()}.get(sort):
        return grade_reply(world, world.question_at("id", 0), Reply(text, ""), 0).prediction
    if gold := {"state": more_reply_forms.STATE, "vector": {"value": [0, 0]}}.get(sort):
        return read(text, gold)
    return read(text, quantity=sort)


def test_replies_to_every_sort_of_question_are_read_as_meant_or_not_at_all():
    refused = 0
    for sort, text, meant in more_reply_forms.FORMS:
        answer = read_as(sort, text)
        assert answer in (meant, None), text
        refused += answer != meant
    assert refused <= 26


@pytest.mark.parametrize(
    ("sort", "text", "answer"),
    [
        ("force", "Answer: 7\nMore precisely, the force is 7.01 N.", [7.01]),
        ("force", '{"value": [7.04]}\nSo the force is about 7 N.', [7.04]),
        ("force", '{"value": [7.01]}\nF = 7.00 N', None),
        ("force", '{"value": [7.02]}\nF = 7.05 N', None),
        ("force", '{"value": [0.0]}\nThe force is 0 N.', [0]),
        ("vector", '{"value": [3, -2]}\nFy = -2.01 N', [3, -2.01]),
        ("force", '{"value": [-7.25]}\nThe force is 7.25 N to the left.', [-7.25]),
        ("force", '{"value": [7.25]}\nThe force is 7.25 N to the left.', None),
        ("force", '{"value": [7]}\nThe force on o1 is 3 N.', [7]),
        ("force", '{"value": [5]}\nAfter the collision with o1 the force is 7 N.', None),
        ("force", '{"value": [5]}\nUsing the initial velocity, the force is 7 N.', None),
        ("force", "For o0:\n\nF = 7 N\n\nFor o1:\n\nF = 3 N", None),
        ("force", "**o0**\nF = 7 N\n\n**o1**\nF = 3 N", None),
        ("force", "The first ball feels 7 N. The second one feels 3 N.", None),
        ("force", "The force is 7 N. Without the wall it would be 5 N.", None),
        ("force", "A first estimate is 5 N. With the wall we get 7 N.", [7]),
        ("force", '{"value": [7]}\nLet me know if this is wrong.', [7]),
        ("momentum", "The final momentum is 2 kg m/s. The impulse was 0.5 N·s.", None),
        ("vector", "F = [1.5, -2.0] N\nCheck: v = [0.3, 0.1]", None),
        ("lever", "The left side goes up.", None),
        ("force", "Since o1 does not collide, the force is 7 N.", [7]),
        ("kinetic energy", "o0: 1.5 J\no1: 2.5 J\nKE = 1.5 + 2.5 = 4 J", [4]),
        ("kinetic energy", "o1 has 2.5 J. The energy of o0 and o1 is 4 J.", [4]),
        ("kinetic energy", "Initial KE = 3 J. Final KE = 4 J.", [4]),
        ("kinetic energy", "KE = 4 J. The ball moves in the negative direction.", [4]),
        ("orbits", "ANSWER: {0: 1, 1: 2, 2: 3}\nWait, step 1: 5", {0: 1, 1: 5, 2: 3}),
    ],
)
def test_what_follows_an_answer_restates_it_or_is_about_something_else(sort, text, answer):
    assert read_as(sort, text) == answer


def test_a_force_counts_only_for_the_object_that_was_asked_about():
    world, text = PointMass(tasks="T3", dimensions="1", objects=(2, 2)), "o0: 7 N.\no1: 3 N."
    read_for = {
        question.given["asks"]: world.grade(question, text, 0).prediction
        for question in world.questions("id", 10)
    }
    assert read_for == {"o0": None, "o1": {"value": [3]}}


def test_a_training_example_reads_as_its_last_line():
    world = PointMass()
    for question in world.questions("train", 60):
        for text in (world.worked_answer(question), world.write(world.solve(question))):
            prediction = world.grade(question, text, 0).prediction
            assert prediction == json.loads(text.rpartition("\n")[2]), text


def test_reported_replies_get_their_verdicts():
    world = PointMass(
        tasks="T3", dimensions="1", mass=(100, 200), force=9000, objects=(1, 1), wall_share=0
    )
    questions = {question.id: question for question in world.questions("id", 6)}
    lines = (Path(__file__).parents[1] / "data" / "replies.jsonl").read_text("utf-8").splitlines()
    for case in map(json.loads, lines):
        grade = grade_reply(world, questions[case["id"]], Reply(case["output"], ""), 0.001)
        assert grade.verdict == ("unreadable" if "unfinished" in case["case"] else "correct"), case


def write_number(random, value):
    """One way to write a Decimal exactly."""
    digits, shift = abs(value), random.randint(-3, 4)
    mantissa = f"{digits.scaleb(-shift):f}"
    superscript = str(shift).translate(str.maketrans("-01234", "⁻⁰¹²³⁴"))
    powers = [f"e{shift}", f"E{shift:+03}", f" × 10^{shift}", f"x10^({shift})", f"·10{superscript}"]
    powers += [rf" \times 10^{{{shift}}}", f" * 10**{shift}"]
    separator = random.choice([",", "{,}", r"\,", "\u202f", "\u2009", "'", " ", "~"])
    body = random.choice(
        [
            f"{digits:f}",
            f"{digits:,f}".replace(",", separator),
            mantissa + random.choice(powers),
            rf"\frac{{{digits * 4:f}}}{{4}}",
            f"{digits * 2:f}/2",
            f"{digits:.5f}".replace(".", random.choice([",", "{,}"]))
            if digits == round(digits, 5)
            else f"{digits:f}",
        ]
    )
    signs = ["-", "−", "\u2011", "–", "- ", "minus ", "&minus;"] if value < 0 else ["", "", "+"]
    return random.choice(signs) + body


def write_reply(random, value):
    units = {"": 1, " N": 1, "N": 1, r"\,\text{N}": 1, " newtons": 1, " kg m s-2": 1, " kN": 1000}
    units |= {r" \mathrm{kg\cdot m/s^{2}}": 1, r"\ \text{kN}": 1000, " mN": Decimal("0.001")}
    unit = random.choice(list(units))
    number = write_number(random, value / units[unit])
    styles = ["@#", "$@#$", "**@#**", r"\(@\)#", r"\boxed{@#}", r"$\boxed{@}#$", "`@#`", "[@]#"]
    styles += ['{"value": [@#]}', "{'value': '@#',}", "```json\n{value: [@#] // 3\n}\n```"]
    styles += [r'\boxed{\{"value": [@]\}}#', r"\[ \mathbf{@}# \]", "*@*#"]
    answer = random.choice(styles).replace("@", number).replace("#", unit)
    earlier = random.choice(["7", "7 N", '{"value": [7]}', r"\boxed{7}", "[7]", "Answer: 7"])
    reasoning = ["", "<think>@</think>", "@</think>\n", "[THINK]@[/THINK]", "◁think▷@◁/think▷"]
    reasoning += ["<|channel|>analysis<|message|>@<|end|><|channel|>final<|message|>"]
    leads = ["", "The force is ", "F = ", "**Answer:** ", "With v = [7] m/s the force is "]
    leads += ["@ is wrong. Final answer: ", "@\nWait, it is ", "@\nSo the force is ", "@\n\n"]
    endings = ["", ".", "\n", " after 3 steps.", " (dt = 0.1).", "\nThe mass is 7 kg.", ", not 7."]
    opening = (random.choice(reasoning) + random.choice(leads)).replace("@", earlier)
    return opening + answer + random.choice(endings)


def test_a_value_in_any_mix_of_forms_is_read_as_itself_or_not_at_all():
    random, read_right = Random(0), 0
    for _ in range(3000):
        value = Decimal(random.choice([-1, 1]) * random.randint(1, 10**7)).scaleb(
            random.randint(-6, 0)
        )
        text = write_reply(random, value)
        if (answer := read(text)) is not None:
            assert answer == [pytest.approx(float(value), rel=1e-12)], text
            read_right += 1
    assert read_right > 1500


@pytest.mark.parametrize(
    ("text", "vector"),
    [
        ("The force is (3, -4) N.", [3, -4]),
        (r"\boxed{\begin{bmatrix} 3 \\ -4 \end{bmatrix}}\text{ kN}", [3000, -4000]),
        (r"$\vec{F} = \langle 3, -4 \rangle$", [3, -4]),
        ('{"value": [3 kN, -4 N]}', [3000, -4]),
        ('{"value": [3, -4 kN]}', None),
        ("v = [1, 2]. F_x = 3 N and F_y = -4 N", None),
        ("F = [1, 2] N at first. In the end F_x = 3 N and F_y = -4 N", None),
        ("F = 2 * [3, -4]", None),
        ("F = -(3, -4) N", None),
    ],
)
def test_vectors(text, vector):
    assert read(text, {"value": [0, 0]}) == vector


@pytest.mark.parametrize(
    ("text", "quantity", "number"),
    [
        ("1.5 kJ", "kinetic energy", [1500]),
        ("KE = 1.5", "kinetic energy", [1.5]),
        ("1.5 N·s", "momentum", [1.5]),
        ("150 kg·cm/s", "momentum", [1.5]),
        ("1.5 kg ms^-1", "momentum", [1.5]),
        ("1.5 J", "momentum", None),
    ],
)
def test_a_unit_must_be_one_of_the_quantity_that_was_asked_for(text, quantity, number):
    assert read(text, quantity=quantity) == number


@pytest.mark.parametrize(
    ("text", "is_read"),
    [
        ("{objects: [{id: 'o0', position: [120 cm], velocity: ['−18 km/h'],},]}", True),
        (rf"\boxed{{{json.dumps(STATE)}}}", True),
        (json.dumps(STATE)[:-1], True),
        (f"{json.dumps(STATE)} It started at [1.0] m.", True),
        (f"{json.dumps(STATE)} {json.dumps(STATE).replace('1.2', '1 + 0.3')}", False),
        (f"{json.dumps(STATE)} Wait, the position is 1.3 m.", False),
        ('{"position": [120], "velocity": [-5], "units": {"position": "cm"}}', False),
    ],
)
def test_states(text, is_read):
    assert read(text, STATE) == (STATE if is_read else None)


def test_a_template_may_open_the_reasoning_in_any_marking():
    for opening, closing in [("<think>\n", "</think>"), ("[THINK]", "[/THINK]")]:
        assert without_reasoning("7", f"Question?{opening}") == ""
        assert without_reasoning(f"7{closing}8", f"Question?{opening}") == "8"
    assert without_reasoning("7", "Question?<think>\n\n</think>\n\n") == "7"


def test_outcomes_along_an_orbit_are_read_whole():
    text = r"ANSWER: \{0: 1{,}234, 1: 2 \times 10^{-3}, 2: 1,5, 3: 2 * 7, 4: 1, 4: 1/3, 5: −4\}"
    assert outcomes.read(text) == {0: 1234, 1: 0.002, 5: -4}


@pytest.mark.parametrize(
    ("world", "text", "choice"),
    [
        (Lever(), r"$\boxed{\text{L}}$", "L"),
        (Lever(), "The left mass is heavy, but near. **Answer: R**", "R"),
        (Lever(), "It does not tip to the right; it tips left.", "L"),
        (Lever(), "Not L", None),
        (Lever(), "Answer: L or R", None),
        (Lever(), "[THINK]L[/THINK]R", "R"),
        (Weights(), "It is a spring, not drag.", "spring"),
        (Weights(), "This is not a spring.", None),
        (Weights(), "Drag? No, I mean a spring.", "spring"),
        (Seating(), "**ANSWER:** Seat 2, as A is in seat 1.", 2),
        (Seating(), r"So it is $\boxed{3}$.", 3),
        (Seating(), "ANSWER: 1\nANSWER: two", 2),
        (Seating(), "ANSWER: 1\nWait, it is seat 2.", None),
        (Seating(), "ANSWER: 2.5", None),
        (Seating(), "ANSWER: -1", None),
        (Seating(), "ANSWER: 1 and 3", None),
    ],
)
def test_a_named_choice(world, text, choice):
    assert grade_reply(world, world.question_at("id", 0), Reply(text, ""), 0).prediction == choice


@pytest.mark.parametrize(
    "text",
    [
        "```\nN E end\n```",
        "**N E end**.",
        '["N", "E", "end"]',
        "[THINK]S[/THINK]Answer: N → E → end",
    ],
)
def test_a_route_is_read_through_its_formatting(text):
    [route] = written_routes(Scripted(lambda _: text), Taxi(), [(0, 1)], [7])
    assert route.tokens == ("N", "E", "end")


def test_every_world_reads_what_it_writes():
    for world in (PointMass(), Lever(), Weights(), Seating()):
        for question in world.questions("id", 30):
            reply = Reply(world.write(world.solve(question), exact=True), question.prompt)
            assert grade_reply(world, question, reply, 0).verdict == "correct", reply.text


@pytest.mark.parametrize("piece", ["[", "{", "1", "1 ", r"\boxed{", "<think>", "`", " ", '["', "("])
def test_a_reply_that_repeats_itself_is_unreadable(piece):
    assert read(piece * 20_000) is None
