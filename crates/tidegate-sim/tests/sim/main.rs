//! The simulator itself, and the gate's behaviour under simulated load.

mod adaptive;
mod crowds;
mod deployments;
mod overload;
mod replicas;
mod simulator;
mod worlds;
