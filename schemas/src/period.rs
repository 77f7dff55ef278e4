//! A stretch of event time, which `--from` and `--to` choose.

/// In epoch milliseconds. A missing bound leaves that end open, so the default is all time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Period {
    /// The first instant of the period.
    pub from: Option<i64>,
    /// The first instant after it.
    pub to: Option<i64>,
}

impl Period {
    pub fn contains(self, ts: i64) -> bool {
        self.from.is_none_or(|from| from <= ts) && self.to.is_none_or(|to| ts < to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_its_start_but_not_its_end() {
        let holds = |from, to| [9, 10, 19, 20].map(|ts| Period { from, to }.contains(ts));
        assert_eq!(holds(Some(10), Some(20)), [false, true, true, false]);
        assert_eq!(holds(Some(10), None), [false, true, true, true]);
        assert_eq!(holds(None, Some(20)), [true, true, true, false]);
    }
}
