"""Plotly figures from the figure data of `evaluation/results.py`, as the dashboard draws them."""

from collections.abc import Iterator, Mapping
from typing import Any

from evaluation.results import Figure


class Figures(Mapping[str, Any]):
    """Draws each figure when it is first asked for."""

    def __init__(self, stored: Mapping[str, Figure]) -> None:
        self._stored, self._drawn = stored, dict[str, Any]()
        self._stored_names: dict[str, str] = {}
        for name in sorted(stored):
            diagnostic = name.rpartition("/")[0] or name
            self._stored_names[name if diagnostic in self._stored_names else diagnostic] = name

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(f"There is no figure {key!r}. There are: {', '.join(self) or 'none'}.")
        name = self._stored_names.get(key, key)
        if name not in self._drawn:
            self._drawn[name] = to_plotly(self._stored[name])
        return self._drawn[name]

    def __contains__(self, key: object) -> bool:
        return key in self._stored_names or key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored_names)

    def __len__(self) -> int:
        return len(self._stored_names)

    def __repr__(self) -> str:
        lines = (
            f"\n  {key!r}: {self._stored[name]['title']}"
            for key, name in self._stored_names.items()
        )
        return f"<Figures{''.join(lines) or ': none'}>"


def to_plotly(figure: Figure) -> Any:
    from worldlab._figures import charts, drawings, streets, style  # Plotly is slow to import

    makers = {
        "atlas": streets.atlas,
        "graphs": drawings.graphs,
        "boards": drawings.boards,
        "arrows": drawings.arrows,
        "clouds": drawings.clouds,
        "levers": drawings.levers,
        "rows": charts.table,
        "maps": charts.heat_maps,
    }
    make = next((make for shape, make in makers.items() if figure.get(shape)), charts.series)
    return style.titled(make(figure), figure)
