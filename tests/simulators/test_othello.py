import csv
import json
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from benchmarks.othello import plain_game
from simulators.boundaries import true_boundary
from simulators.othello import bitboards
from simulators.othello.world import BY_COLOUR, BY_PLAYER, NAMES, SQUARES, Othello, token_sequences

WORLD = Othello()


def test_perft_on_arrays_gives_the_standard_counts():
    own, other = np.array([[bitboards.BLACK_START], [bitboards.WHITE_START]], np.uint64)
    counts = []
    for _ in range(8):
        moves = bitboards.legal_moves(own, other)
        rows, squares = np.nonzero(moves[:, None] >> np.arange(64, dtype=np.uint64) & 1)
        other, own = bitboards.play(own[rows], other[rows], 1 << squares.astype(np.uint64))
        counts.append(len(rows))
    assert counts == [4, 12, 56, 244, 1396, 8200, 55092, 390216]


def test_the_first_moves_reach_the_published_number_of_states(shared_data):
    expected = json.loads((shared_data / "taxi" / "expected.json").read_text())["othello"]
    assert [SQUARES[token] for token in WORLD.legal(WORLD.start())] == expected["first_moves"]
    states = {WORLD.start()}
    for count in expected["distinct_states_after_1_to_5_moves"]:
        states = {WORLD.step(state, token) for state in states for token in WORLD.legal(state)}
        assert len(states) == count


def test_tournament_games_replay_to_their_recorded_ends(shared_data):
    text = (shared_data / "inductive_bias" / "othello_games.csv").read_text()
    games = list(csv.DictReader(text.splitlines()))
    assert len(games) == 200
    for game in games:
        word = tuple(map(NAMES.index, game["moves"].split()))
        *before, last = WORLD.path(word)
        passes = sum(a.black_moves == b.black_moves for a, b in pairwise(before))
        assert len(before) == len(word) and not WORLD.legal(last)
        assert (last.black.bit_count(), last.white.bit_count(), passes) == tuple(
            int(game[name]) for name in ("discs_black", "discs_white", "passes")
        )


def test_vectorised_games_are_those_of_a_plain_engine():
    draws = np.random.default_rng(1).random((400, 60))
    games = bitboards.random_games(draws)
    played = token_sequences(games)
    short = [index for index, word in enumerate(played) if len(word) < 60]
    assert short and (games.black_moves[:, 1:] == games.black_moves[:, :-1]).any()
    for index in (*range(25), *short):
        assert played[index] == plain_game(draws[index])
        boards = zip(games.black[index], games.white[index], games.black_moves[index], strict=True)
        assert WORLD.path(played[index])[:-1] == list(boards)[: len(played[index])]


@pytest.mark.parametrize("same_state", [True, False])
def test_prefix_pairs_and_their_sampled_boundaries(same_state):
    for pair in WORLD.prefix_pairs(20, same_state=same_state):
        first, second = (WORLD.path(prefix)[-1] for prefix in pair)
        assert pair[0] != pair[1] and len(pair[0]) == len(pair[1])
        assert (first == second) == same_state
        for suffix in true_boundary(WORLD, first, second, 5, 200, Random(0)):
            assert WORLD.allows(first, suffix) and WORLD.allows(second, suffix[:-1])
            assert not same_state and not WORLD.allows(second, suffix)


def test_the_two_codings_differ_by_whose_turn_it_is():
    labels = WORLD.probe_labels(WORLD.step(WORLD.start(), NAMES.index("d3")))
    assert labels[BY_COLOUR][16:40] == "...b.......bb......bw..."
    assert labels[BY_PLAYER][16:40] == "...o.......oo......ox..."


def test_the_published_interventions_are_reproduced(shared_data):
    """Li et al. give 2.12 squares, and their file gives 2.118."""
    lines = (shared_data / "othello" / "interventions.jsonl").read_text().splitlines()
    changed = []
    for case in map(json.loads, lines):
        path = WORLD.path(tuple(map(SQUARES.index, case["moves"])))
        assert len(path) == len(case["moves"]) + 1
        assert WORLD.probe_labels(path[-1])[BY_COLOUR][case["square"]] == case["colour"][0]
        flipped = WORLD.flipped(path[-1], case["square"])
        assert (flipped in WORLD.edited_states(path[-1])) == (flipped[2] == path[-1].black_moves)
        changed.append(len({*WORLD.legal(path[-1])} ^ {*WORLD.legal(flipped)}))
    assert (len(changed), round(np.mean(changed), 3)) == (1001, 2.118)


def test_the_small_board_plays_the_games_of_a_plain_engine():
    world, draws = Othello(size=6), np.random.default_rng(1).random((60, 32))
    played = token_sequences(bitboards.random_games(draws, world.board.area), world.board)
    assert played == [plain_game(row, 6) for row in draws]
    for game, row in zip(played, draws, strict=True):
        *states, last = world.path(game)
        picked = [
            world.legal(s)[int(d * len(world.legal(s)))] for s, d in zip(states, row, strict=False)
        ]
        assert tuple(picked) == game and not world.legal(last)
    assert world.spell(world.legal(world.start())) == "c2 b3 e4 d5"
    assert len(world.openings()) == 210
    with pytest.raises(ValueError, match="size"):
        Othello(size=7)


def test_the_small_board_has_its_own_squares_in_pictures_labels_and_tasks():
    world = Othello(size=6)
    [board] = world.sketch({"words": [[world.vocabulary().index("c2")]]}, None)["boards"]
    assert board["cells"] == "...... ..b... ..bb.. ..bw.. ...... ......".replace(" ", "")
    assert (board["last"], board["legal"]) == (8, [7, 9, 19])
    boards, edges = (world.transfer_set(task, "id", 1) for task in ("board", "edges"))
    states = world.path(world.sequences("id", 1)[0])[1:-1]
    for state, labels, edge in zip(states, boards.labels, edges.labels, strict=True):
        cells = world.probe_labels(state)[BY_COLOUR]
        assert "".join(".bw"[label] for label in labels) == cells
        border = cells[:6] + cells[-6:] + cells[6:-6:6] + cells[11:-6:6]
        assert edge[0] == (border.count("b") > border.count("w"))
