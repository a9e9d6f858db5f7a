# SPDX-License-Identifier: MIT
"""A chart of rates in groups, as SVG. Each group has a scale of its own."""

COLOURS = {"ndpipe": "#08519c", "onnxruntime": "#969696", "openvino": "#cccccc"}
LEFT, LONGEST, BAR = 150, 340, 14


def bar_chart(title: str, groups: dict[str, dict[str, float]]) -> str:
    parts, top = [f'<text x="10" y="22" font-weight="bold">{title}</text>'], 40
    for name, rates in groups.items():
        parts.append(f'<text x="{LEFT - 8}" y="{top + 11}" text-anchor="end">{name}</text>')
        for who, rate in rates.items():
            length = round(LONGEST * rate / max(rates.values()))
            shape = f'x="{LEFT}" y="{top}" width="{length}" height="{BAR - 2}"'
            parts.append(f'<rect {shape} fill="{COLOURS[who]}"/>')
            parts.append(f'<text x="{LEFT + length + 5}" y="{top + 11}">{rate:.1f} {who}</text>')
            top += BAR
        top += 10
    size = f'width="620" height="{top}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
