"""The report card, as HTML for a notebook and as text."""

import textwrap
from collections.abc import Iterator

from jinja2 import Environment, StrictUndefined

from app import formats
from evaluation.analysis import report_card
from evaluation.analysis.verdicts import PASS_MARK
from evaluation.lineage import Lineage
from evaluation.results import Metric
from simulators.deadlines import time_limit

_TEXT_WIDTH, _INDENT = 100, 16
_VERDICT_COLOURS = {"pass": "#1a8a4c", "fail": "#d23a46", "inconclusive": "#a86d00"}

# Styles are inline and inherit the text's colour, so that the card suits any notebook's theme.
_TEMPLATE = """
{% set muted = "opacity:.72;font-size:12px" %}
{% set cell = "text-align:left;padding:4px 20px 4px 0;background:none" %}
<div class="tex2jax_ignore mathjax_ignore"
  style="font:14px/1.45 system-ui,sans-serif;max-width:960px;overflow-wrap:anywhere">
  <div style="{{ muted }}">Report card · {{ world }}</div>
  <div style="font-size:19px;font-weight:650">{{ title }}</div>
  <div style="opacity:.72;margin-bottom:10px">{{ summary }}</div>
  {% for check in checks %}
  {% set tone = tones.get(check.verdict, "#80869a") %}
  <div style="display:flex;flex-wrap:wrap;gap:6px 22px;margin:6px 0;padding:9px 14px;
    border:1px solid #8884;border-left:5px solid {{ tone }};border-radius:8px">
    <div style="flex:0 0 215px">
      <div style="font-weight:620">{{ check.title }}</div>
      <span style="padding:1px 9px;border-radius:99px;font-size:12px;font-weight:600;
        color:{{ tone }};background:{{ tone }}22">{{ check.verdict | replace("_", " ") }}</span>
    </div>
    <div style="flex:1 1 260px">{{ check.sentence }}</div>
    {% if check.progress %}
    {% set low, value, high = check.progress | map("percent") | list %}
    <div style="flex:0 0 250px">
      <div style="{{ muted }}">{{ formats.measure(check.metric).title }}</div>
      <div>{{ estimate(check.metric) }}</div>
      <div style="position:relative;height:8px;margin:4px 0;border-radius:4px;background:#8883">
        <div style="position:absolute;top:0;bottom:0;left:{{ low }}%;right:{{ 100 - high }}%;
          background:{{ tone }}66"></div>
        <div style="position:absolute;top:-3px;bottom:-3px;left:{{ mark | percent }}%;
          border-left:1px dashed"></div>
        <div style="position:absolute;top:-2px;bottom:-2px;left:calc({{ value }}% - 1px);width:3px;
          background:{{ tone }}"></div>
      </div>
      <div style="display:flex;justify-content:space-between;{{ muted }}">
        <span>baseline {{ formats.amount(check.metric, check.baseline) }}</span>
        <span>oracle {{ formats.amount(check.metric, check.oracle) }}</span>
      </div>
    </div>
    {% endif %}
  </div>
  {% endfor %}
  <div style="{{ muted }}">The dashed mark lies {{ mark | percent | int }}% of the way from the best
    trivial baseline to the oracle. A check passes if the whole 95% interval lies beyond the mark,
    and fails if the whole interval falls short.</div>
  {% if headlines %}
  <table style="margin:12px 0 0;border-collapse:collapse;font-size:13px;color:inherit">
    <tr>
      {% for heading in ("Other results", "Model", "Oracle", "Trivial baseline") %}
      <th style="{{ cell }}">{{ heading }}</th>
      {% endfor %}
    </tr>
    {% for row in headlines %}
    <tr style="border-top:1px solid #8884;background:none">
      <td style="{{ cell }}">{{ name_of(row) }}</td>
      {% for metric in (row.metric, row.oracle, row.baseline) %}
      <td style="{{ cell }}">{{ estimate(metric) }}</td>
      {% endfor %}
    </tr>
    {% endfor %}
  </table>
  {% endif %}
</div>
"""


def title_of(lineage: Lineage) -> str:
    return f"{lineage.root.label()} · {lineage.column()}"


def _estimate(metric: Metric | None) -> str:
    if metric is None:
        return "–"
    detail = "; ".join(filter(None, (formats.interval(metric), f"n = {metric.n:,}")))
    return f"{formats.value(metric)} ({detail})"


class Card:
    """The verdicts that the dashboard's report card gives for the same metrics."""

    def __init__(self, lineage: Lineage, metrics: report_card.MetricsByDiagnostic) -> None:
        self._title, self._world = title_of(lineage), lineage.specs[-1].world
        # Checking whether a diagnostic applies may start a slow search for test items. Skip it.
        with time_limit(0):
            self._checks = report_card.checks(lineage, metrics)
            self._headlines = report_card.headlines(lineage.specs[-1], metrics, self._checks)
        verdicts = [check.verdict for check in self._checks if check.verdict != "not_applicable"]
        caveats = filter(None, (lineage.root.caveat, lineage.caveat()))
        self._summary = (
            f"The model passes {verdicts.count('pass')} of the {len(verdicts)} checks that apply. "
            "A pass is consistent with a world model, but does not prove one."
        ) + "".join(f" Note: {caveat.rstrip('.')}." for caveat in caveats)

    def _name_of(self, headline: report_card.Headline) -> str:
        metric = headline.metric
        split = f", {self._world.split_title(metric.split)}" * (metric.split != "id")
        return f"{headline.title}: {formats.measure(metric).title}{split}"

    def _repr_html_(self) -> str:
        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        environment.filters["percent"] = lambda share: round(100 * min(max(share, 0), 1), 1)
        return environment.from_string(_TEMPLATE).render(
            title=self._title,
            world=self._world.label(),
            summary=self._summary,
            checks=self._checks,
            headlines=self._headlines,
            tones=_VERDICT_COLOURS,
            mark=PASS_MARK,
            formats=formats,
            estimate=_estimate,
            name_of=self._name_of,
        )

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        def indented(text: str) -> Iterator[str]:
            yield from (" " * _INDENT + line for line in textwrap.wrap(text, _TEXT_WIDTH - _INDENT))

        yield f"Report card of {self._title} on {self._world.label()}"
        yield from (*textwrap.wrap(self._summary, _TEXT_WIDTH), "")
        for check in self._checks:
            yield f"{check.verdict.replace('_', ' '):<{_INDENT}}{check.title}"
            yield from indented(check.sentence)
            if check.metric and check.progress:
                title = formats.measure(check.metric).title
                yield from indented(f"{title}: {_estimate(check.metric)}")
        if self._headlines:
            yield from ("", "Other results")
        for headline in self._headlines:
            controls = {"oracle": headline.oracle, "baseline": headline.baseline}
            comparisons = [f", {name} {formats.value(m)}" for name, m in controls.items() if m]
            yield f"  {self._name_of(headline)} {_estimate(headline.metric)}{''.join(comparisons)}"
