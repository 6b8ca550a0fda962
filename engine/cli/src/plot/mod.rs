//! Draws plots as SVG. No font is loaded, since the viewer renders the text.

pub(crate) mod curves;
pub(crate) mod heat;
pub(crate) mod lanes;
mod output;

use std::io;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub(crate) use output::{Output, destination, write};

pub(crate) type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<io::Error>>;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Okabe and Ito's palette without its faint yellow. Colour-blind readers can tell these apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

const FONT: &str = "sans-serif";
const TITLE_SIZE: i32 = 20;
const TEXT_SIZE: i32 = 15;
const LINE_HEIGHT: i32 = 20;
const MARGIN: i32 = 16;

/// Makes an SVG document with a title and lines of notes. Below them, `draw` gets an area of at
/// least `size`.
fn svg(
    title: &str,
    notes: &[String],
    size: (i32, i32),
    draw: impl FnOnce(&Area<'_>) -> Drawn,
) -> Drawn<String> {
    let lines = [(title, TITLE_SIZE)].into_iter().chain(notes.iter().map(|x| (&**x, TEXT_SIZE)));
    let widths = lines.clone().map(|(line, size)| 2 * MARGIN + text_width(line, size));
    let width = widths.fold(size.0, i32::max);
    let head = MARGIN + LINE_HEIGHT * (notes.len() as i32 + 1);

    let mut document = String::new();
    let canvas = (width as u32, (head + size.1) as u32);
    let whole = SVGBackend::with_string(&mut document, canvas).into_drawing_area();
    whole.fill(&WHITE)?;
    for ((line, size), y) in lines.zip((MARGIN..).step_by(LINE_HEIGHT as usize)) {
        whole.draw_text(line, &style(size, HPos::Left), (MARGIN, y))?;
    }
    draw(&whole.margin(head, 0, 0, 0))?;
    whole.present()?;
    drop(whole);
    Ok(document)
}

/// Estimates a text's width. In common fonts, the average letter is less than half as wide as the
/// font's size.
fn text_width(text: &str, size: i32) -> i32 {
    text.len() as i32 * size * 9 / 20
}

/// Black text, centred on its line.
fn style(size: i32, anchor: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT, size)).pos(Pos::new(anchor, VPos::Center))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_in_text_stays_text() {
        let title = "<script>a & \"b\"</script>";
        let document = svg(title, &[], (10, 10), |_| Ok(())).unwrap();
        let parsed = roxmltree::Document::parse(&document).unwrap();
        assert!(parsed.descendants().any(|node| node.text().map(str::trim) == Some(title)));
    }
}
