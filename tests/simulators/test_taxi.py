import json
import math
import re
from random import Random

import networkx
import numpy as np
import pytest

from simulators.boundaries import true_boundary
from simulators.kinds import UserError
from simulators.taxi import files
from simulators.taxi.city import DIRECTIONS, miles, sector
from simulators.taxi.generated import generated_city
from simulators.taxi.routes import Route, read_routes, replay
from simulators.taxi.sampling import FIRST_NODE
from simulators.taxi.world import Taxi

NODES = "node,lat,lon\n1001,40.7,-74\n1002,40.701,-74\n11038072103,40.701,-73.999\n"
EDGES = "from,direction,to\n1001,N,1002\n1002,E,11038072103\n11038072103,SW,1001\n"


def city_of(edges=EDGES, nodes=NODES, encoding="utf-8"):
    return files.read_tables(edges.encode(encoding), nodes.encode(encoding))


def facts(city):
    return city.names, city.places.tolist(), city.exits


@pytest.fixture(scope="module")
def manhattan(shared_data):
    world = Taxi(edges="manhattan_edges.csv", nodes="manhattan_nodes.csv")
    expected = json.loads((shared_data / "taxi" / "expected.json").read_text())
    return world.opened(lambda name: (shared_data / "taxi" / name).read_bytes()), expected


def test_manhattan_has_its_published_counts_and_bearings(manhattan):
    city, expected = manhattan[0].city, manhattan[1]["graphs"]["manhattan_edges.csv"]
    start, direction, end = city.streets.T
    assert (len(city.names), len(start)) == (expected["nodes"], expected["edges"])
    degrees = np.bincount(list(map(len, city.exits))).tolist()
    assert degrees == list(expected["nodes_by_out_degree"].values())
    agreeing = sector(city.places[start], city.places[end]) == direction
    assert agreeing.sum() == expected["labels_equal_to_bearing"]


def test_true_boundaries_on_manhattan_are_the_published_ones(manhattan):
    world, expected = manhattan
    for case in expected["true_boundaries"]["cases"]:
        states = [
            tuple(world.city.numbers[str(node)] for node in case[state])
            for state in ("state1", "state2")
        ]
        found = true_boundary(world, *states, 5, 1000, Random(0))
        assert sorted(map(world.spell, found)) == sorted(case["boundary"])


def test_a_degree_of_latitude_has_its_known_length():
    assert miles(np.array([10.0, 5]), np.array([11.0, 5])) == pytest.approx(3958.8 * math.pi / 180)


@pytest.mark.parametrize(("size", "seed"), [(4, 0), (5, 3), (7, 0), (7, 1), (12, 2)])
def test_a_generated_city_is_connected_uneven_and_partly_one_way(size, seed):
    city = generated_city(size, seed)
    graph = networkx.DiGraph(city.links.tolist())
    assert networkx.is_strongly_connected(graph) and len(graph) == len(city.names) > 0.8 * size**2
    assert 0.1 < networkx.reciprocity(graph) < 0.9 and max(map(len, city.exits)) <= 4
    assert city.link_miles.max() > 1.3 * city.link_miles.min()
    start, direction, end = city.streets.T
    assert (sector(city.places[start], city.places[end]) == direction).all()


@pytest.mark.parametrize("routes", ["shortest", "noisy", "random_walks"])
def test_routes_are_valid_and_splits_share_no_pair(routes):
    world = Taxi(routes=routes)
    city, graph = world.city, networkx.DiGraph()
    graph.add_weighted_edges_from(zip(*city.links.T.tolist(), city.link_miles, strict=True))
    splits = {split: world.sequences(split, 600) for split in ("train", "dev", "id")}
    pairs = {split: {word[:2] for word in words} for split, words in splits.items()}
    assert not (pairs["train"] & (pairs["id"] | pairs["dev"]) or pairs["dev"] & pairs["id"])
    assert 100 < len(splits["id"]) == len(pairs["id"]) < 600 == len(splits["train"])
    stretches = []
    for word in splits["train"]:
        ends = word[0] - FIRST_NODE, word[1] - FIRST_NODE
        drive = replay(city, Route(*ends, tuple(world.spell(word[2:]).split())))
        assert drive.verdict == "correct" and len(word) <= world.training_length()
        stretches.append(drive.miles(city) / networkx.dijkstra_path_length(graph, *ends))
    longer = np.mean(np.array(stretches) > 1 + 1e-9)
    low, high = {"shortest": (0, 0), "noisy": (0.02, 0.5), "random_walks": (0.7, 1)}[routes]
    assert low <= longer <= high


@pytest.mark.parametrize("same_state", [True, False])
def test_prefix_pairs_have_one_length_and_leave_time_to_arrive(same_state, manhattan):
    for world in (Taxi(), manhattan[0]):
        pairs = world.prefix_pairs(30, same_state=same_state)
        assert len(pairs) == 30
        for first, second in pairs:
            paths = world.path(first), world.path(second)
            assert first != second and list(map(len, paths)) == [len(first) + 1] * 2
            (node, goal), other = paths[0][-1], paths[1][-1]
            assert ((node, goal) == other) == same_state and node != goal
            assert len(first) - 2 + world.city.hops(goal)[node] <= world.training_length() - 4


def test_nothing_follows_end_and_driving_through_the_destination_is_legal():
    city = city_of()
    for text, verdict, judged in [
        ("1001 1002 N end", "correct", 2),
        ("1001 1002 N E SW N end", "correct", 5),
        ("1001 1002 N end N", "illegal_token", 3),
        ("1001 1002 N 1002 end", "illegal_token", 2),
        ("1001 1002 end", "end_at_wrong_node", 1),
        ("1001 1002 N", "no_end", 1),
    ]:
        drive = replay(city, read_routes(text.encode(), city)[0])
        assert (drive.verdict, drive.judged) == (verdict, judged)


@pytest.mark.parametrize(
    "resaved",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Manhattan, 2024\r\n\r\n" + text.upper().replace("\n", ",\r\n,,\r\n"),
        lambda text: text.replace(",", "\t").replace("1001", "1001.0").lower(),
        lambda text: text.replace("11038072103", '"11,038,072,103"').replace("1002", '"1,002"'),
        lambda text: text.replace(",SW,", ", South-West ,").replace("node,lat,lon", "osmid,y,x"),
        lambda text: "\n".join([(rows := text.split())[0], *rows[:0:-1]]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_resaved_map_is_the_same_map(resaved, encoding):
    assert facts(city_of(resaved(EDGES), resaved(NODES), encoding)) == facts(city_of())


def test_missing_directions_come_from_the_bearings():
    edges = "u,v\n1001,1002\n1002,11038072103\n11038072103,1001\n"
    assert facts(city_of(edges)) == facts(city_of())


@pytest.mark.parametrize(
    ("edges", "nodes", "cause"),
    [
        (EDGES.replace("11038072103", "1.10381E+10"), NODES, "edges: line 3 .* spreadsheet"),
        (EDGES, NODES.replace("40.701", "40701"), "nodes: line 3 has the latitude '40701'"),
        (EDGES, NODES.replace("40.701", "40.7"), "rounded the coordinates"),
        (EDGES, NODES + "1001,1,1", "nodes: line 5 gives the node 1001 a second place"),
        (EDGES + "1001,N,11038072103", NODES, "line 5 is a second street going N from 1001"),
        (EDGES + "1001,up,1002", NODES, "line 5 has the direction 'up'"),
        (EDGES + "1001,S,7", NODES, "line 5 has the node 7, which `nodes` lacks"),
        (NODES, EDGES, "nodes: none of the first 50 lines names the columns node, lat and lon"),
        ("from,to", NODES, "edges: its streets must join 2 to 20,000 nodes, not 0"),
    ],
)
def test_an_unfit_map_is_refused_with_the_cause(edges, nodes, cause):
    with pytest.raises(UserError, match=cause):
        city_of(edges, nodes)


def test_graphml_gives_the_same_map_and_counts_what_it_leaves_out():
    city, graph = city_of(), networkx.MultiDiGraph(crs="epsg:4326")
    for name, (y, x) in zip(city.names, city.places.tolist(), strict=True):
        graph.add_node(name, y=str(y), x=str(x))  # OSMnx saves all values as text
    graph.add_edges_from([(city.names[a], city.names[b]) for a, b in city.links] * 2)

    def saved():
        return "\n".join(networkx.generate_graphml(graph)).encode()

    assert facts(files.read_graphml(saved())) == facts(city)
    graph.add_node("7", y="40.702", x="-74.0003")
    graph.add_edge("1001", "7")
    crowded = files.read_graphml(saved())
    assert crowded.exits[1] == {"N": 2} and crowded.note.startswith("Left out: 1 ")
    graph.add_node("7", y="4506000.1", x="584000.2")
    with pytest.raises(UserError, match="must not be projected"):
        files.read_graphml(saved())
    with pytest.raises(UserError, match="file: it is not GraphML"):
        files.read_graphml(EDGES.encode())


def test_a_resaved_file_of_routes_reads_the_same_or_names_the_line():
    city = city_of()
    resaved = "Samples of my model\r\n\r\n1001;1002;n;END;;\r\n1002.0\t1001\tEast\tsw\r\n"
    expected = [Route(0, 1, ("N", "end")), Route(1, 0, ("E", "SW"))]
    assert read_routes(resaved.encode("utf-16"), city) == expected
    with pytest.raises(UserError, match="line 2 has the node 5, which is not on this world's map"):
        read_routes(b"1001 1002 N end\n5 1001 N end", city)


def test_damaged_files_raise_only_user_errors():
    random = Random(0)
    for _ in range(300):
        texts = [list(EDGES), list(NODES)]
        for _ in range(3):
            text = random.choice(texts)
            text[random.randrange(len(text))] = random.choice('",;\n\0 .-e9é')
        try:
            city = city_of(*map("".join, texts))
        except UserError as error:
            assert str(error).startswith(("edges: ", "nodes: "))
        else:
            assert all(set(exits) <= set(DIRECTIONS) for exits in city.exits)


def test_columns_beside_the_routes_are_passed_over_or_named():
    city, expected = city_of(), [Route(0, 1, ("N", "end"))] * 3
    assert read_routes(b"id;Route;model\n" + b"1002;1001 1002 N end;a\n" * 3, city) == expected
    assert read_routes(b'"1,001","1,002",N,end\n' * 3, city) == expected
    for line, cause in [
        (b"1002 1001 1002 N end\n", "third"),
        (b"1001 1002 N end <pad>\n", "after"),
    ]:
        with pytest.raises(UserError, match=f"nearly every line has .*{cause}"):
            read_routes(line * 3, city)


def test_a_loop_displaces_no_street():
    assert city_of("u,v\n1001,1001\n1001,1002\n").exits[0] == {"N": 1}


def test_rounded_or_swapped_coordinates_are_noticed(shared_data):
    edges, nodes = (
        (shared_data / "taxi" / f"manhattan_{n}.csv").read_text() for n in ("edges", "nodes")
    )

    def rounded(decimals):
        return re.sub(r"-?\d+\.\d+", lambda found: f"{float(found[0]):.{decimals}f}", nodes)

    assert not city_of(edges, nodes).note and "only 5 decimals" in city_of(edges, rounded(5)).note
    for changed, cause in [
        (rounded(4), "only 4"),
        (nodes.replace("lat,lon", "lon,lat"), "swapped"),
    ]:
        with pytest.raises(UserError, match=cause):
            city_of(edges, changed)
