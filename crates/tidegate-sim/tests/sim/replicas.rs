use tidegate::Limit;
use tidegate_sim::{Dependency, Fate, Scenario, nanos};

use crate::{
    deployments::{Deployment, kinds},
    worlds::{Score, interlude, ms, queues, secs, shifted, thrashes},
};

fn assert_at_goal(deployment: Deployment, name: &str, world: &Scenario) {
    let score = Score::of(world);
    assert!(deployment.is_at_goal(score), "{deployment:?}, {name}: {score:?}");
}

fn assert_each_size_at_goal(has_store: bool, rounds: u32) {
    for replicas in [3, 10, 30] {
        let deployment = Deployment { replicas, has_store };
        for (name, dependency) in kinds(60, ms(100), 0.25) {
            assert_at_goal(deployment, name, &deployment.before(dependency, rounds));
        }
    }
}

#[test]
fn replicas_that_share_a_store_find_one_limit() {
    assert_each_size_at_goal(true, 300);
}

#[test]
fn a_slow_store_does_not_make_the_limit_drift() {
    let deployment = Deployment { replicas: 10, has_store: true };
    let world = deployment.before(queues(40, ms(30), 0.1), 3000);
    assert_at_goal(deployment, "a slow store", &Scenario { store: Some(ms(150)), ..world });
}

#[test]
fn replicas_without_a_store_dip_together_and_do_not_drift() {
    assert_each_size_at_goal(false, 1500);
}

#[test]
fn replicas_follow_a_drop_in_capacity_and_a_rise_in_latency() {
    for has_store in [true, false] {
        let deployment = Deployment { replicas: 10, has_store };
        let world = deployment.before(queues(60, ms(100), 0.25), 1500);
        let weaker = interlude(world.clone(), secs(100), secs(130), queues(30, ms(100), 0.25));
        assert_at_goal(deployment, "capacity halves", &weaker);
        assert_at_goal(deployment, "latency doubles", &shifted(world, 2.0));
    }
}

#[test]
fn a_replica_that_starts_late_does_not_take_the_others_load_for_the_unloaded_latency() {
    let mut world =
        Deployment { replicas: 3, has_store: false }.before(queues(30, ms(100), 0.25), 1500);
    let run = world.run().unwrap();
    let (before, after) = ((secs(30), secs(60)), (secs(120), secs(150)));
    let [before, after] = [before, after].map(|(from, to)| Score::between(&world, &run, from, to));
    assert!(after.latency < 1.1 * before.latency, "{before:?} and then {after:?}");

    // It is the time of day that does it.
    world = Deployment { replicas: 10, has_store: false }.before(world.dependency, 1500);
    let together = Score::of(&world);
    let apart = Score::of(&Scenario { clock_error: secs(3600), ..world });
    assert!(apart.latency > 1.5 * together.latency, "{together:?} against {apart:?}");
}

#[test]
fn a_store_holds_more_replicas_than_slots_and_serves_them_all() {
    let deployment = Deployment { replicas: 30, has_store: true };
    let world = deployment.before(thrashes(8, ms(100), 0.25, 0.98), 1000);
    let run = world.run().unwrap();
    let score = Score::between(&world, &run, secs(20), world.length);
    assert!(score.meets_goal(), "{score:?}");

    let late =
        run.calls.iter().filter(|call| call.fate == Fate::Answered && call.ended > nanos(secs(70)));
    let mut served = [0; 30];
    late.for_each(|call| served[call.load] += 1);
    assert!(served.iter().min().unwrap() * 2 > *served.iter().max().unwrap(), "{served:?}");
}

#[test]
fn the_simulated_store_holds_a_fixed_limit_at_the_dependency() {
    let dependency = Dependency { failing: 0.1, ..queues(100, ms(20), 0.5) };
    let mut world = Deployment { replicas: 5, has_store: true }.before(dependency, 300);
    world.gates.iter_mut().for_each(|gate| gate.limit = Some(Limit::Fixed(7)));
    assert_eq!(world.run().unwrap().peak, 7);
}
