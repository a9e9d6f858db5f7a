"""A line chart of percentages, as SVG."""

STYLES = (
    'stroke="#9ecae1" stroke-width="8"',
    'stroke="#08519c" stroke-width="2"',
    'stroke="#d94801" stroke-width="2"',
)


def line_chart(title, axis, steps, lines):
    def x(index):
        return 60 + 380 * index // (len(steps) - 1)

    def y(share):
        return round(280 - 230 * share, 1)

    def text(left, top, words, anchor="middle"):
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{words}</text>'

    parts = ['<rect width="620" height="330" fill="white"/>', text(60, 28, title, "start")]
    for tenths in range(0, 11, 2):
        parts.append(f'<path d="M60 {y(tenths / 10)}h380" stroke="#ddd"/>')
        parts.append(text(52, y(tenths / 10) + 4, f"{10 * tenths}%", "end"))
    parts += [text(x(index), 298, step) for index, step in enumerate(steps)] + [
        text(250, 320, axis)
    ]
    for row, ((name, shares), style) in enumerate(zip(lines.items(), STYLES, strict=True)):
        points = " ".join(f"{x(index)},{y(share)}" for index, share in enumerate(shares))
        parts.append(f'<polyline points="{points}" fill="none" {style}/>')
        parts.append(f'<path d="M460 {70 + 24 * row}h24" {style}/>')
        parts.append(text(492, 74 + 24 * row, name, "start"))
    start = '<svg xmlns="http://www.w3.org/2000/svg" width="620" height="330"'
    start += ' font-family="sans-serif" font-size="13">'
    return "\n".join([start, *parts, "</svg>\n"])
