//! Curves over a common axis, in panels side by side. All axes are logarithmic.

use std::ops::Range;

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Area, COLOURS, Drawn, FONT, LINE_HEIGHT, MARGIN, TEXT_SIZE, style, svg};

/// The layout, in pixels.
const PANEL: (i32, i32) = (460, 380);
const LEGEND_WIDTH: i32 = 170;
const KEY_WIDTH: i32 = 24;

/// By what factor an axis reaches beyond its points.
const SLACK: f64 = 1.2;

pub(crate) struct Axis {
    pub(crate) name: &'static str,
    /// Writes a tick's value.
    pub(crate) label: fn(f64) -> String,
}

pub(crate) struct Panel {
    pub(crate) y: Axis,
    /// One for each name. Points that a logarithmic axis has no place for are left out.
    pub(crate) curves: Vec<Vec<(f64, f64)>>,
}

pub(crate) struct Curves {
    pub(crate) title: String,
    pub(crate) notes: Vec<String>,
    pub(crate) names: Vec<String>,
    pub(crate) x: Axis,
    pub(crate) panels: Vec<Panel>,
}

impl Curves {
    pub(crate) fn draw(&self) -> Drawn<String> {
        let width = PANEL.0 * self.panels.len() as i32;
        let height = PANEL.1.max(LINE_HEIGHT * (self.names.len() as i32 + 2));
        svg(&self.title, &self.notes, (width + LEGEND_WIDTH, height), |area| {
            let (panels, legend) = area.split_horizontally(width);
            for (area, panel) in
                panels.split_evenly((1, self.panels.len())).iter().zip(&self.panels)
            {
                self.panel(area, panel)?;
            }
            for (index, name) in self.names.iter().enumerate() {
                let (y, (line, dot)) = (LINE_HEIGHT * (index as i32 + 1), pens(index));
                legend.draw(&PathElement::new([(0, y), (KEY_WIDTH, y)], line))?;
                legend.draw(&Circle::new((KEY_WIDTH / 2, y), 3, dot))?;
                legend.draw_text(name, &style(TEXT_SIZE, HPos::Left), (KEY_WIDTH + 6, y))?;
            }
            Ok(())
        })
    }

    fn panel(&self, area: &Area<'_>, panel: &Panel) -> Drawn {
        let fits = |&(x, y): &(f64, f64)| x.is_normal() && y.is_normal();
        let points = panel.curves.iter().flatten().copied().filter(fits);
        let (xs, ys) = (extent(points.clone().map(|(x, _)| x)), extent(points.map(|(_, y)| y)));
        let mut chart = ChartBuilder::on(area)
            .margin(MARGIN)
            .x_label_area_size(40)
            .y_label_area_size(72)
            .build_cartesian_2d(xs.log_scale().base(2.0), ys.log_scale())?;
        chart
            .configure_mesh()
            .x_desc(self.x.name)
            .y_desc(panel.y.name)
            .x_labels(8)
            .y_labels(12)
            .x_label_formatter(&|&x| (self.x.label)(x))
            .y_label_formatter(&|&y| (panel.y.label)(y))
            .label_style((FONT, TEXT_SIZE))
            .light_line_style(TRANSPARENT)
            .draw()?;
        // The first is drawn last, so that no other hides it.
        for (index, curve) in panel.curves.iter().enumerate().rev() {
            let (points, (line, dot)) = (curve.iter().copied().filter(fits), pens(index));
            chart.draw_series(LineSeries::new(points.clone(), line))?;
            chart.draw_series(points.map(|point| Circle::new(point, 3, dot)))?;
        }
        Ok(())
    }
}

/// A curve's line and dots. When the colours come round again, the dots are hollow.
fn pens(index: usize) -> (ShapeStyle, ShapeStyle) {
    let colour = COLOURS[index % COLOURS.len()];
    match index < COLOURS.len() {
        true => (colour.stroke_width(2), colour.filled()),
        false => (colour.stroke_width(1), colour.stroke_width(1)),
    }
}

fn extent(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let (least, most) = (values.clone().reduce(f64::min), values.reduce(f64::max));
    least.unwrap_or(1.0) / SLACK..most.unwrap_or(1.0) * SLACK
}
