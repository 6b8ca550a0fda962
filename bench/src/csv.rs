//! A report's rows as CSV. The columns are the JSON document's fields, under the same names.

use crate::{Error, Report, Result};
use serde::Serialize;
use serde_json::Value;

/// A row that can be written as CSV.
pub trait Columns: Serialize {
    /// The header line. A dot leads into an object. A new column goes at the end, since scripts may
    /// count the columns.
    const COLUMNS: &str;
}

impl<Settings, Row: Columns> Report<Settings, Row> {
    /// The header line, and a line for each row. A null is an empty cell.
    pub fn csv(&self) -> Result<String> {
        let mut text = format!("{}\n", Row::COLUMNS);
        for row in &self.rows {
            let row = serde_json::to_value(row)
                .map_err(|error| Error::System("turn the results into CSV", error.into()))?;
            let cell = |name: &str| match name.split('.').fold(&row, |value, key| &value[key]) {
                Value::Null => String::new(),
                Value::String(text) => quoted(text),
                other => other.to_string(),
            };
            text += &Vec::from_iter(Row::COLUMNS.split(',').map(cell)).join(",");
            text.push('\n');
        }
        Ok(text)
    }
}

/// Quotes `text` if RFC 4180 requires it.
fn quoted(text: &str) -> String {
    match text.contains([',', '"', '\r', '\n']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_would_break_a_line_apart_is_quoted() {
        assert_eq!(["tree:3", "a, \"b\""].map(quoted), ["tree:3", "\"a, \"\"b\"\"\""]);
    }
}
