//! Runs the CPU generator's code, and compares it with the interpreter.

mod harness;
mod operations;
mod patterns;
mod products;
mod programs;
mod scheduling;
