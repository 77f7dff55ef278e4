//! The geometry of the report's charts, in percent of the plot, so that they fit any width and their text keeps its size.

/// A narrow window shows every other one.
const MOST_LABELS: usize = 4;
/// With fewer columns than this, the plot is left partly empty, or each would be a wide block.
const FEWEST_PLACES: usize = 6;

pub struct ColumnChart {
    pub columns: Vec<Column>,
    /// From the top down.
    pub grid: [GridLine; 3],
}

pub struct Column {
    pub label: String,
    pub is_labelled: bool,
    pub count: i64,
    pub left: f64,
    pub width: f64,
    pub height: f64,
}

pub struct GridLine {
    pub from_top: u8,
    pub count: i64,
}

impl ColumnChart {
    /// A column for each label and count.
    pub fn new(counts: Vec<(String, i64)>) -> ColumnChart {
        let top = top_of_scale(counts.iter().map(|(_, count)| *count).max().unwrap_or(0));
        let place_width = 100.0 / counts.len().max(FEWEST_PLACES) as f64;
        let label_every = counts.len().div_ceil(MOST_LABELS);
        let column = |(place, (label, count))| Column {
            label,
            is_labelled: place % label_every == 0,
            count,
            left: place as f64 * place_width,
            width: place_width * 0.8,
            height: share(count, top),
        };
        ColumnChart {
            columns: counts.into_iter().enumerate().map(column).collect(),
            grid: [
                GridLine { from_top: 0, count: top },
                GridLine { from_top: 50, count: top / 2 },
                GridLine { from_top: 100, count: 0 },
            ],
        }
    }
}

/// A round number at or above the highest count. It is even, because a grid line marks its half.
fn top_of_scale(highest: i64) -> i64 {
    let highest = highest.max(1).cast_unsigned();
    let power_of_ten = 10_u64.pow(highest.ilog10());
    // Rounding 110 up to 200 would leave half the plot empty, so low leading digits round by halves.
    let round_to = if highest < 4 * power_of_ten { power_of_ten / 2 } else { power_of_ten };
    highest.next_multiple_of(round_to.max(2)).next_multiple_of(2).cast_signed()
}

/// In percent, to two decimals.
pub fn share(part: i64, whole: i64) -> f64 {
    (part as f64 * 1e4 / whole.max(1) as f64).round() / 100.0
}

/// A share in words. Rounding never turns nearly all into "100%", or a few into "0%".
pub fn percent(part: i64, whole: i64) -> String {
    match share(part, whole) {
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.1 => "<0.1%".into(),
        99.9.. => ">99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_hides_no_exception() {
        let shown = [0, 1, 319_000, 999_999, 1_000_000].map(|part| percent(part, 1_000_000));
        assert_eq!(shown, ["0%", "<0.1%", "31.9%", ">99.9%", "100%"]);
    }
}
