//! `--from` and `--to`, for every command that can be held to a period.

use anyhow::{Result, bail};
use sparkify_runtime::Usage;
use sparkify_schemas::{Period, parse_time_flag};

#[derive(Clone, Copy, clap::Args)]
pub struct PeriodOptions {
    /// Only plays at or after this time, such as 2018-11-15 or 2018-11-15T16:30Z; UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    from: Option<i64>,
    /// Only plays before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time_flag)]
    to: Option<i64>,
}

impl PeriodOptions {
    pub fn load(self) -> Result<Period> {
        period(self.from, self.to)
    }
}

/// Refuses a period that holds no instant.
pub fn period(from: Option<i64>, to: Option<i64>) -> Result<Period> {
    if let (Some(from), Some(to)) = (from, to)
        && to <= from
    {
        bail!(Usage("--to must be later than --from; for one day, give the next day as --to".into()));
    }
    Ok(Period { from, to })
}
