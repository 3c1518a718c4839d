import networkx
import pytest

from simulators.kinds import UserError
from simulators.taxi.files import read_graphml, read_tables
from simulators.taxi.routes import read_routes

NODES = b"node,lat,lon\n1,48.1,11.5\n2,48.2,11.5\n3,48.3,11.5"
NORTH, SOUTH = ("1", "N", "2"), ("2", "S", "1")
WAYS = [
    *((spelling, {NORTH}) for spelling in ("yes", "True", "TRUE", "1", "1.0", "[False, True]")),
    *((spelling, {NORTH, SOUTH}) for spelling in ("no", "False", "0", "0.0", "reversible")),
    ("-1", {SOUTH}),
]


def streets(city):
    return {
        (city.names[start], direction, city.names[end])
        for start, exits in enumerate(city.exits)
        for direction, end in exits.items()
    }


def graphml(graph, *edges, names=("y", "x")):
    for node, latitude in ((1, 48.1), (2, 48.2)):
        graph.add_node(node, **dict(zip(names, (latitude, 11.5), strict=True)))
    graph.add_edges_from(edges)
    return "\n".join(networkx.generate_graphml(graph)).encode()


@pytest.mark.parametrize(("oneway", "expected"), WAYS)
def test_oneway_means_the_same_in_every_format(oneway, expected):
    cities = [
        read_tables(f"u;v;oneway\n1;2;{oneway}".encode(), NODES),
        read_tables(f"from;direction;to;One way\n1;N;2;{oneway}".encode(), NODES),
        read_graphml(graphml(networkx.MultiDiGraph(), (1, 2, {"oneway": oneway}))),
    ]
    assert list(map(streets, cities)) == [expected] * 3


def test_an_empty_oneway_is_two_way_and_a_missing_one_is_as_written():
    assert streets(read_tables(b"u,v,oneway\n1,2,", NODES)) == {NORTH, SOUTH}
    assert streets(read_tables(b"u,v\n1,2", NODES)) == {NORTH}
    assert streets(read_graphml(graphml(networkx.DiGraph(), (1, 2)))) == {NORTH}


def test_a_street_listed_both_ways_is_not_doubled():
    city = read_tables(b"u,v,oneway\n1,2,False\n2,1,False", NODES)
    assert streets(city) == {NORTH, SOUTH} and city.note == ""
    curved = read_tables(b"u,direction,v,oneway\n1,N,2,no\n2,SW,1,no", NODES)
    assert streets(curved) == {NORTH, ("2", "SW", "1")}


@pytest.mark.parametrize("names", [("lat", "long"), ("Latitude", "Longitude"), ("lat", "lng")])
def test_graphml_takes_the_coordinates_that_csv_takes(names):
    city = read_graphml(graphml(networkx.Graph(), (1, 2), names=names))
    assert city.places.tolist() == [[48.1, 11.5], [48.2, 11.5]]


def test_graphml_applies_a_keys_default():
    key = b'<key id="o" for="edge" attr.name="oneway"><default>no</default></key><graph '
    data = graphml(networkx.DiGraph(), (1, 2)).replace(b"<graph ", key)
    assert streets(read_graphml(data)) == {NORTH, SOUTH}


def test_an_undirected_one_way_street_needs_its_first_node():
    marked = graphml(networkx.Graph(), (1, 2, {"oneway": True, "from": 2, "to": 1}))
    assert streets(read_graphml(marked)) == {SOUTH}
    with pytest.raises(UserError, match="one-way but undirected"):
        read_graphml(graphml(networkx.Graph(), (1, 2, {"oneway": True})))


@pytest.mark.parametrize(
    ("edges", "reason"),
    [
        (b"u,v,oneway\n1,2,F", "line 2 has the oneway 'F'"),
        (b"u,direction,v,oneway\n1,N,2,no\n2,S,3,yes", "the way back of line 2 is a second street"),
        (b"u,v\n" + b"\n" * 2**21, "the limit is 1,000,000"),
        (b"u,v\n" + b"," * 2**23, "limit of 5,000,000"),
    ],
    ids=range(4),
)
def test_unfit_streets_are_refused(edges, reason):
    with pytest.raises(UserError, match=reason):
        read_tables(edges, NODES)


def test_huge_routes_and_graphml_are_refused_before_they_are_parsed():
    city = read_tables(b"u,v\n1,2", NODES)
    with pytest.raises(UserError, match="the limit is 1,000,000"):
        read_routes(b"\r" * 2**21, city)
    with pytest.raises(UserError, match="line 1 is longer than 100,000"):
        read_routes(b"1 2" + b" N" * 2**16, city)
    with pytest.raises(UserError, match="limit of 3,000,000"):
        read_graphml(b"<a>" * 2**22)
    with pytest.raises(UserError, match="namespace of over 100"):
        read_graphml(b'<graphml xmlns="' + b"u" * 101 + b'"/>')
    with pytest.raises(UserError, match="declares entities"):
        read_graphml(b'<!DOCTYPE a [<!ENTITY b "c">]><graphml>&b;</graphml>')
