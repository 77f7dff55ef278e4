//! End-to-end tests of the real binaries on real servers, a module a topic. `cargo xtask test` runs them.

mod analytics;
mod answers;
mod brokers;
mod clocks;
mod clusters;
mod dashboard;
mod dead_letters;
mod deployment;
mod endpoints;
mod examples;
mod foreign_keys;
mod groups;
mod lake;
mod late_songs;
mod local_stack;
mod main_job;
mod monitoring;
mod operator;
mod outages;
mod producer;
mod public_data;
mod queries;
mod sample;
mod setup;
mod upgrade;
mod verify;
