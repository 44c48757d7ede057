//! The simulator itself, and the gate's behaviour under simulated load.

mod adaptive;
mod crowds;
mod overload;
mod simulator;
mod worlds;
