//! Prints rows as a table, CSV or JSON, keeping users' text as text in each.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use comfy_table::presets::ASCII_MARKDOWN;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;
use sparkify_runtime::{Stdout, printable};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// For results that are more than one table.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
}

/// Rows under named columns. It serializes as an array of objects, with the keys in column order.
pub struct Sheet {
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<Json>>,
}

impl Sheet {
    pub fn new(columns: &[&'static str]) -> Sheet {
        Sheet { columns: columns.into(), rows: Vec::new() }
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Table => print(&self.table()),
            Format::Csv => Ok(Stdout.write_all(&self.csv(io::stdout().is_terminal())?)?),
            Format::Json => print_json(self),
        }
    }

    pub fn table(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(ASCII_MARKDOWN).set_header(&self.columns);
        for row in &self.rows {
            table.add_row(row.iter().map(|cell| printable(&plain(cell)).into_owned()));
        }
        table.to_string()
    }

    fn csv(&self, for_terminal: bool) -> Result<Vec<u8>> {
        let field = |cell: &Json| {
            let text = plain(cell);
            // A spreadsheet would run such text as a formula.
            let guard = if cell.is_string() && text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
            format!("{guard}{}", if for_terminal { printable(&text) } else { text.as_str().into() })
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&self.columns)?;
        for row in &self.rows {
            writer.write_record(row.iter().map(field))?;
        }
        Ok(writer.into_inner()?)
    }
}

impl Serialize for Sheet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Object<'a> {
            keys: &'a [&'static str],
            values: &'a [Json],
        }
        impl Serialize for Object<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.keys.iter().zip(self.values))
            }
        }
        serializer.collect_seq(self.rows.iter().map(|row| Object { keys: &self.columns, values: row }))
    }
}

fn plain(cell: &Json) -> String {
    match cell {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Unlike `println!`, it does not panic when the reader of a pipe has gone.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(Stdout, "{text}")?)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}
