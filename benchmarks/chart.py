"""The ratios as a bar chart."""

from html import escape

LEFT, WIDTH, ROW = 310, 380, 26


def draw(bars):
    """An SVG with a bar for each (label, ratio, target)."""
    scale = WIDTH / max(max(ratio, target) for _, ratio, target in bars)
    parts = ['<text x="12" y="22" font-weight="bold">Times as fast (tick = target)</text>']
    for row, (label, ratio, target) in enumerate(bars):
        y, tick = 40 + row * ROW, LEFT + target * scale
        end = LEFT + max(ratio, target) * scale + 6
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="18" fill="#4c8dae"/>',
            f'<path d="M{tick:.0f} {y - 2}v22" stroke="#222" stroke-width="2"/>',
            f'<text x="{end:.0f}" y="{y + 13}">{ratio:.1f}x</text>',
        ]
    size = f'width="{LEFT + WIDTH + 60}" height="{48 + len(bars) * ROW}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
