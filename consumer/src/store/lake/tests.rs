//! The lake through its contract, on a folder, with no Kafka.
