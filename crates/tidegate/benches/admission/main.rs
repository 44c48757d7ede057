//! What an admission costs, beside the peers in the same run. An argument picks rows by name.

mod permits;
mod policies;
mod table;
mod turns;

fn main() {
    let table = table::Table::new(11);
    permits::run(&table);
    turns::run(&table);
    policies::run(&table);
}
