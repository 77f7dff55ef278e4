//! The time now, in the unit of events: epoch milliseconds.

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
