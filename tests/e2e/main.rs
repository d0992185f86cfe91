//! Tests of the real binary, each in its own scratch folder.

mod bad_input;
mod cache;
mod commands;
mod keys;
mod project;
mod results;
mod samplers;
