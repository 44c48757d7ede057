//! What an admission costs, beside the peers in the same run. An argument picks rows by name.

mod decisions;
mod growth;
mod permits;
mod policies;
mod table;
mod turns;

fn main() {
    let table = table::Table::new(11);
    permits::run(&table);
    turns::run(&table);
    decisions::run(&table);
    policies::run(&table);
    growth::run(&table);
}
