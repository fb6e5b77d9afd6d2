"""A diagram as a table, as Graphviz's DOT and as Mermaid."""

from __future__ import annotations

import html
import re

from .diagram import Box, Diagram, Role

_COLOURS: dict[Role, tuple[str, str]] = {  # fill, border
    "input": ("#e3effc", "#5b8fc9"),
    "operation": ("#ffffff", "#8a94a0"),
    "result": ("#e2f4e4", "#4c9a5a"),
    "folded": ("#eeeeee", "#8a94a0"),
    "hides": ("#fff3d1", "#d19a00"),
    "nonfinite": ("#fde2e0", "#cf3a30"),
}
_VALUE, _GRADIENT, _QUIET = "#1a56a0", "#b8420a", "#66707c"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_table(diagram: Diagram) -> str:
    slopes: list[list[str]] = [[] for _ in diagram.boxes]
    for arrow in diagram.arrows:
        if arrow.derivative:
            slopes[arrow.end].append(f"{arrow.operand}: {arrow.derivative}")
    rows = [("node", "value", "gradient", "local derivatives", "source", "notes")]
    rows += [
        (box.heading, box.value, box.gradient, ", ".join(own), box.source, "; ".join(box.notes))
        for box, own in zip(diagram.boxes, slopes, strict=True)
    ]
    columns = [[*map(_printable, column)] for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))
    return "\n".join(lines)


def _lines(box: Box) -> list[tuple[str, str, int]]:
    """What stands under a box's heading: text, colour and size."""
    lines = []
    if box.value:
        lines.append((f"value {box.value}", _VALUE, 12))
    if box.gradient not in ("", "-"):
        lines.append((f"gradient {box.gradient}", _GRADIENT, 12))
    lines += [(note, "black", 11) for note in box.notes]
    return lines + ([(box.source, _QUIET, 9)] if box.source else [])


def _dot_text(text: str) -> str:
    # Graphviz expands \N and its kin in HTML labels too.
    return html.escape(_printable(text)).replace("\\", "\\\\")


def as_dot(diagram: Diagram) -> str:
    lines = [
        "digraph {",
        "  graph [rankdir=BT, nodesep=0.45, ranksep=0.4, pad=0.15]",
        '  node [shape=box, style="rounded,filled", fontname=Helvetica, margin="0.16,0.06"]',
        f'  edge [fontname=Helvetica, fontsize=13, color="{_QUIET}", arrowsize=0.8]',
    ]
    for k, box in enumerate(diagram.boxes):
        cells = [f"<b>{_dot_text(box.heading)}</b>"]
        cells += [
            f'<font color="{colour}" point-size="{size}">{_dot_text(text)}</font>'
            for text, colour, size in _lines(box)
        ]
        rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)
        label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
        fill, border = _COLOURS[box.role]
        lines.append(f'  n{k} [label=<{label}>, fillcolor="{fill}", color="{border}"]')
    for start, end, is_live, _, label in diagram.arrows:
        style = f' [label="  × {label}  "]' if label else "" if is_live else " [style=dashed]"
        lines.append(f"  n{start} -> n{end}{style}")
    return "\n".join([*lines, "}", ""])


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 .,=+/()\[\]-]", lambda c: f"#{ord(c[0])};", _printable(text))


def as_mermaid(diagram: Diagram) -> str:
    lines = ["flowchart BT"]
    for k, box in enumerate(diagram.boxes):
        rest = "".join(f"<br/>{_mermaid_text(text)}" for text, _, _ in _lines(box))
        lines.append(f'  n{k}["<b>{_mermaid_text(box.heading)}</b>{rest}"]:::{box.role}')
    for start, end, is_live, _, label in diagram.arrows:
        link = f'-->|"× {label}"|' if label else "-->" if is_live else "-.->"
        lines.append(f"  n{start} {link} n{end}")
    for role in dict.fromkeys(box.role for box in diagram.boxes):
        fill, border = _COLOURS[role]
        lines.append(f"  classDef {role} fill:{fill},stroke:{border},color:#000")
    return "\n".join([*lines, ""])
