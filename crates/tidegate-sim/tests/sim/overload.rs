use tidegate::Order;
use tidegate_sim::{Arrivals, Keys, Load};

use crate::{
    crowds::{Crowd, lost_share, useful_share},
    worlds::{ms, secs},
};

fn assert_useful_at(load: f64, rounds: u32) {
    for crowd in Crowd::all(8, load) {
        let useful = useful_share(&crowd.scenario(rounds));
        assert!(useful >= 0.9, "{useful:.2} of capacity with {crowd:?}");
    }
}

#[test]
fn answers_arrive_in_time_at_one_and_a_half_times_capacity() {
    assert_useful_at(1.5, 200);
}

#[test]
fn answers_arrive_in_time_at_three_times_capacity() {
    assert_useful_at(3.0, 150);
}

#[test]
fn answers_arrive_in_time_at_ten_times_capacity() {
    assert_useful_at(10.0, 100);
}

#[test]
fn arrival_order_spends_the_same_capacity_on_callers_who_have_left() {
    let mut scenario = Crowd::all(8, 3.0)[0].scenario(150);
    scenario.gates[0].order = Some(Order::Fifo);
    assert!(useful_share(&scenario) < 0.1);
}

#[test]
fn a_key_at_twenty_times_its_share_costs_a_light_key_under_one_percent() {
    for crowd in Crowd::all(16, 10.0).into_iter().filter(|crowd| matches!(crowd.keys, Keys::None)) {
        let mut scenario = crowd.beside_a_light_key(0.25, 150);
        // Nothing preempts a running call, so a wait of half a call is too short to be sure of a slot.
        scenario.gates[0].max_wait = Some((crowd.time * 4).max(secs(30)));
        let lost = lost_share(&scenario);
        assert!(lost <= 0.01, "lost {lost:.3} with {crowd:?}");
    }
}

#[test]
fn a_patient_backlog_is_served_in_arrival_order_even_after_a_surge() {
    let mut scenario = Crowd::all(8, 3.0)[0].scenario(1000);
    scenario.loads[0].until = ms(500);
    scenario.loads.push(Load { from: secs(1), ..Load::new(Arrivals::Burst(500)) });

    let run = scenario.run().unwrap();
    let starts = |load| {
        run.calls.iter().filter(move |call| call.load == load).filter_map(|call| call.started)
    };
    assert!(!starts(0).is_sorted());
    assert_eq!(starts(1).count(), 500);
    assert!(starts(1).is_sorted());
}
