//! An HSA runtime whose agent is the CPU.

mod engine;
