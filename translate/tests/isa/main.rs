//! Holds the decoder and the instruction semantics to oracles that share nothing with them.

mod corpus;
mod decoder;
mod division;
mod errors;
mod harness;
mod instructions;
mod jumps;
mod lanes;
mod math;
mod programs;
mod releases;
