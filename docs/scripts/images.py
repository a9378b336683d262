"""Regenerates docs/images from real runs.

Usage: python -m docs.scripts.images [NAME ...]
"""

import base64
import html
import re
import sys

from sklearn.datasets import load_breast_cancer

from docs.scripts.transcripts import ROOT, enter_example_directory, run_command, split_paragraphs

IMAGE_DIRECTORY = ROOT / "docs/images"
# Each command of the README's picture, with the first words of the paragraphs that are shown.
TERMINAL_SESSION = {
    "mltune tune --data tumors.csv --target diagnosis --time 30s --out runs/tumors": ["Validation"],
    "mltune evaluate runs/tumors": ["Test", "Confusion"],
}
# Each chart's command, experiments and caption in the report.
CHARTS = {
    "learning-rates": (
        "train",
        ["rate_right", "rate_too_small", "rate_too_large"],
        "Training loss",
    ),
    "stochastic-descent": ("tune", ["batch_or_stochastic"], "Learning curves"),
    "regularisation": ("tune", ["ridge"], "model.l2"),
    "hyperband": ("tune", ["search_hyperband"], "Learning curves"),
}
FONT_SIZE = 13
CHARACTER_WIDTH = 0.62 * FONT_SIZE
LINE_HEIGHT = 17
PADDING = 14
COMMAND_COLOR = "#79c0ff"
SCORE_COLOR = "#56d364"
TEXT_COLOR = "#e6edf3"


def run_checked(command: str) -> str:
    output, exit_code = run_command(command)
    if exit_code:
        raise SystemExit(output)
    return output


def record_terminal_session() -> list[tuple[str, str]]:
    """Returns each line's text and color."""
    dataset = load_breast_cancer(as_frame=True)
    table = dataset.data.assign(diagnosis=dataset.target_names[dataset.target])
    table.to_csv("tumors.csv", index=False)
    lines = []
    for command, first_words in TERMINAL_SESSION.items():
        lines.append((f"$ {command}", COMMAND_COLOR))
        for first_line, *other_lines in split_paragraphs(run_checked(command)):
            if (first_word := first_line.split()[0]) in first_words:
                color = SCORE_COLOR if first_word == first_words[0] else TEXT_COLOR
                lines.append((first_line, color))
                lines += [(line, TEXT_COLOR) for line in (*other_lines, "")]
    return lines[:-1]


def draw_terminal(lines: list[tuple[str, str]]) -> str:
    width = round(2 * PADDING + CHARACTER_WIDTH * max(len(text) for text, _ in lines))
    height = 2 * PADDING + LINE_HEIGHT * len(lines)
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="{FONT_SIZE}" '
        "font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\">",
        "<style>text { white-space: pre }</style>",
        '<rect width="100%" height="100%" rx="8" fill="#161b22"/>',
    ]
    for index, (text, color) in enumerate(lines):
        y = PADDING + FONT_SIZE + LINE_HEIGHT * index
        elements.append(f'<text x="{PADDING}" y="{y}" fill="{color}">{html.escape(text)}</text>')
    return "\n".join([*elements, "</svg>\n"])


def extract_chart(command: str, experiments: list[str], caption: str) -> bytes:
    """Runs `experiments`, and returns the chart with `caption` from their report."""
    for name in experiments:
        run_checked(f"mltune {command} experiments/{name}.yaml --out {name}")
    run_checked(f"mltune report {' '.join(experiments)} -o report.html")
    with open("report.html", encoding="utf-8") as file:
        images = re.findall(rf'alt="{re.escape(caption)}[^>]*base64,([^"]+)"', file.read())
    return base64.b64decode(images[0])


if __name__ == "__main__":
    with enter_example_directory():
        for image_name in sys.argv[1:] or ["terminal", *CHARTS]:
            if image_name == "terminal":
                image = draw_terminal(record_terminal_session()).encode()
            else:
                image = extract_chart(*CHARTS[image_name])
            (IMAGE_DIRECTORY / f"{image_name}.svg").write_bytes(image)
