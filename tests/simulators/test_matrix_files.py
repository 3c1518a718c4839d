"""A file of matrices gives the same process however it was saved, or a message with the cause."""

import io
import json
from random import Random

import numpy as np
import pandas as pd
import pytest

from simulators.hidden_markov.files import read_process
from simulators.hidden_markov.processes import mess3, rrxor
from simulators.kinds import UserError

T = [[[0.5, 0.25], [0, 0.1]], [[0.25, 0], [0.4, 0.5]]]
PLAIN = "0.5,0.25\n0,0.1\n\n0.25,0\n0.4,0.5\n"


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def read(content):
    return read_process(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n\n", "\n").replace(",", ", "),
        PLAIN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", " ").replace(".", ","),
        '"0,5","0,25"\n0,"0,1"\n,\n"0,25",0\n"0,4","0,5"\n',
        "My process, 2024\n\nToken 1\n1/4 0\n40% 50%\n# token 0\n1/2 1/4  # stays\n0 1e-1\n",
        "T1,,\n,a,b\na,0.25,0\nb,0.4,0.5\n,,\nT0,,\n,a,b\na,0.5,0.25\nb,0,0.1\n",
        "T1,a,b\na,0.25,0\nb,0.4,0.5\nT0,a,b\na,0.5,0.25\nb,0,0.1\n",
        "T0\nstart 0.5 0.25\nend 0 0.1\nT1\nstart 0.25 0\nend 0.4 0.5\n",
        ",,0.5,0.25,\n,,0,0.1,\n,,,,\n,,0.25,0,\n,,0.4,0.5,\n",
        json.dumps({"1": T[1], "0": T[0]}),
        json.dumps({"states": ["a", "b"], "tokens": [0, 1], "matrices": T}),
    ],
)
def test_the_ways_to_write_two_matrices(content):
    assert read(content).matrices == pytest.approx(np.array(T))
    assert read(content).prior == pytest.approx([8 / 13, 5 / 13])


@pytest.mark.parametrize("matrices", [np.array(T), mess3(0.05, 0.85).matrices, rrxor().matrices])
@pytest.mark.parametrize(
    "write",
    [
        lambda m: json.dumps(m.tolist(), indent=1),
        lambda m: saved(np.save, m.astype(np.float32)),
        lambda m: saved(np.savez_compressed, *m),
        lambda m: saved(np.savez, T=m),
        lambda m: saved(np.savetxt, np.vstack(m), header="all tokens"),
        str,
        repr,
        lambda m: "\n".join(pd.DataFrame(matrix).to_csv() for matrix in m),
        lambda m: "".join(pd.DataFrame(matrix).to_csv() for matrix in m),
        lambda m: "\n".join(pd.DataFrame(matrix).to_csv(index=False) for matrix in m),
        lambda m: "".join(pd.DataFrame(matrix).to_csv(index=False) for matrix in m),
        lambda m: pd.DataFrame(np.vstack(m)).to_csv(),
        lambda m: pd.DataFrame(np.vstack(m)).to_csv(index=False),
    ],
)
def test_the_ways_in_which_python_saves_matrices(write, matrices):
    assert read(write(matrices)).matrices == pytest.approx(matrices, abs=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN + "initial,1,0\n",
        "Prior: 1 0\n" + PLAIN,
        "Initial distribution\n1,0\n\n" + PLAIN,
        json.dumps({"T": T, "pi": [1, 0]}),
        saved(np.savez, T=T, initial=[[1, 0]]),
    ],
)
def test_the_ways_to_give_the_first_belief(content):
    assert read(content).prior.tolist() == [1, 0]
    assert read(content).matrices == pytest.approx(np.array(T))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("0.4", "0.3"), r"row 2 \(lines 2, 5\) sums to 0.9 "),
        (json.dumps([T[0], T[0]]), "row 1 sums to 1.5 "),
        (json.dumps(np.swapaxes(T, 1, 2).tolist()), "transpose"),
        ("0.333 0.333\n0 1\n0.333 0\n0 0", "row 1 .* fractions such as 1/3"),
        (PLAIN.replace("0.4", "-0.4"), r"row 2 of token 1 \(line 5\) has '-0.4' in column 1"),
        (PLAIN.replace("0.1", "n/a").replace("\n0,", "\n0.5,"), r"\(line 2\) has 'n/a'"),
        (PLAIN.replace("0.25\n", "nan\n"), r"\(line 1\) has 'nan' in column 2"),
        (PLAIN.replace("0.4", "#REF!"), r"\(line 5\) has '#REF!' in column 1"),
        ("// saved today\n" + json.dumps({"T": T}), "something stands before its JSON"),
        (PLAIN + "1,0\n", "begin the row of a first belief with `initial`"),
        (PLAIN + "initial,0.5,0.6\n", r"\(line 6\) sums to 1.1"),
        (json.dumps({"T": T, "b0": [1.0, 0.0]}), "name it `initial`"),
        (json.dumps({"T": T, "b0": [1, 0]}), "name it `initial`"),
        (json.dumps({"T": T, "start": 1}), "initial distribution must be a list of 2 numbers"),
        (json.dumps({"T": T, "initial": {"a": 1}}), "initial distribution must be a list"),
        (PLAIN + "initial\n1\n0\n", "line 6 must give one row"),
        ("start: 1\n" + PLAIN, "line 1 must give one row"),
        (json.dumps({"transition": T[0], "emission": T[1]}), "separate matrix of emissions"),
        ('{"0": [[1]], "0": [[1]]}', "key '0' twice"),
        ("0.5 0\n0 0.5\n0.5 0\n0 0.5", "where the process starts"),
        ("0.5 0.5\n0.5 0.5", "it has 1 matrix"),
        ("", "it has 0 matrices"),
        (saved(np.save, np.array([print], object)), "cannot be read as NumPy arrays"),
        (saved(np.save, np.ones((2, 51, 51)) / 102), "2 to 50 states"),
        (saved(np.savez_compressed, np.zeros(2**20)), "unpacks to more than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_damaged_file_is_a_process_or_is_refused():
    random, refused = Random(0), 0
    samples = [PLAIN.encode(), json.dumps({"T": T, "pi": [1, 0]}).encode()]
    for sample in [*samples, saved(np.save, T), saved(np.savez, *T)] * 100:
        damaged = bytearray(sample)
        damaged[random.randrange(len(sample))] = random.choice(b'0159.,;[]{}"#\n -ex')
        try:
            assert read(bytes(damaged)).matrices.sum(axis=(0, 2)) == pytest.approx(1)
        except UserError:
            refused += 1
    assert refused > 100
