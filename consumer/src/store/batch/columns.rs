//! Many rows of one table, held by column: some nine bytes a value, and a column's texts in one allocation.

use std::cmp::Ordering;

use sparkify_schemas::{Table, Type, Value};
use uuid::Uuid;

/// It may have only the first of its table's columns, such as the key.
pub struct Columns {
    pub layout: &'static Table,
    pub columns: Vec<Column>,
}

/// A UUID is held as its text.
pub struct Column {
    kind: Type,
    is_present: Vec<bool>,
    /// A number's bits, or where a text ends. It starts where the one before it ends.
    cells: Vec<i64>,
    texts: String,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    of: &'a Columns,
    index: usize,
}

impl Column {
    pub fn new(kind: Type) -> Column {
        Column { kind, is_present: Vec::new(), cells: Vec::new(), texts: String::new() }
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn push(&mut self, value: Value) {
        self.is_present.push(!matches!(value, Value::Null));
        match value {
            Value::Text(text) => self.texts.push_str(text),
            Value::Uuid(id) => self.texts.push_str(Uuid::from_bytes(id).hyphenated().encode_lower(&mut [0; 36])),
            _ => {}
        }
        self.cells.push(match value {
            Value::Int(number) => number.into(),
            Value::BigInt(number) | Value::Time(number) => number,
            Value::Double(number) => number.to_bits().cast_signed(),
            Value::Null | Value::Text(_) | Value::Uuid(_) => self.texts.len() as i64,
        });
    }

    /// The bits of a value in a column of numbers or times.
    #[inline]
    pub fn number(&self, index: usize) -> Option<i64> {
        self.is_present[index].then(|| self.cells[index])
    }

    /// A value in a column of texts or UUIDs.
    #[inline]
    pub fn text(&self, index: usize) -> Option<&str> {
        let start = index.checked_sub(1).map_or(0, |before| self.cells[before]);
        self.is_present[index].then(|| &self.texts[start as usize..self.cells[index] as usize])
    }

    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        let as_uuid = |text| Uuid::try_parse(text).map_or(Value::Text(text), |id| Value::Uuid(id.into_bytes()));
        let value = match self.kind {
            Type::Int => self.number(index).map(|number| Value::Int(number as i32)),
            Type::BigInt => self.number(index).map(Value::BigInt),
            Type::Time => self.number(index).map(Value::Time),
            Type::Double => self.number(index).map(|bits| Value::Double(f64::from_bits(bits.cast_unsigned()))),
            Type::Text => self.text(index).map(Value::Text),
            Type::Uuid => self.text(index).map(as_uuid),
        };
        value.unwrap_or(Value::Null)
    }

    fn holds_text(&self) -> bool {
        matches!(self.kind, Type::Text | Type::Uuid)
    }
}

impl Columns {
    pub fn new(layout: &'static Table) -> Columns {
        Columns { layout, columns: layout.columns.iter().map(|&(_, kind)| Column::new(kind)).collect() }
    }

    pub fn of<'v>(layout: &'static Table, rows: impl IntoIterator<Item: AsRef<[Value<'v>]>>) -> Columns {
        let mut columns = Columns::new(layout);
        rows.into_iter().for_each(|row| columns.push(row.as_ref()));
        columns
    }

    pub fn push(&mut self, row: &[Value]) {
        self.columns.iter_mut().zip(row).for_each(|(column, &value)| column.push(value));
    }

    pub fn len(&self) -> usize {
        self.columns[0].len()
    }

    /// Roughly the memory in use.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| 9 * column.len() + column.texts.len()).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len()).map(|index| Row { of: self, index })
    }

    /// In order of their keys.
    pub fn sorted(&self) -> Vec<Row<'_>> {
        let mut rows: Vec<_> = self.rows().collect();
        rows.sort_by(Row::compare_keys);
        rows
    }

    pub fn visit(&self, mut visit: impl FnMut(&[Value]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut values = Vec::new();
        self.rows().try_for_each(|row| {
            values.clear();
            values.extend(row.values());
            visit(&values)
        })
    }
}

impl<'a> Row<'a> {
    #[inline]
    pub fn get(self, column: usize) -> Value<'a> {
        self.of.columns[column].get(self.index)
    }

    #[inline]
    pub fn number(self, column: usize) -> Option<i64> {
        self.of.columns[column].number(self.index)
    }

    #[inline]
    pub fn text(self, column: usize) -> Option<&'a str> {
        self.of.columns[column].text(self.index)
    }

    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        self.of.columns.iter().map(move |column| column.get(self.index))
    }

    /// Its share of [`Columns::bytes`].
    pub fn bytes(self) -> usize {
        let texts = self.of.columns.iter().filter(|column| column.holds_text());
        9 * self.of.columns.len() + texts.filter_map(|column| column.text(self.index)).map(str::len).sum::<usize>()
    }

    #[inline]
    pub fn compare_keys(&self, other: &Row) -> Ordering {
        let compare = |column: usize| match self.of.columns[column].holds_text() {
            true => self.text(column).cmp(&other.text(column)),
            false => self.number(column).cmp(&other.number(column)),
        };
        (0..self.of.layout.key_len).map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
