//! State that is damaged, deleted, too new, or from before a reboot.

use std::{fs, os::unix::fs::FileExt};

use tidegate::Gate;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Machine;

/// Changes one 8-byte word of the header (`None`) or of a seat's record, as docs/host.md lays them out.
fn forge(machine: &Machine, seat: Option<u64>, words: &[(usize, u64)]) {
    let file = fs::File::options().read(true).write(true).open(machine.file()).unwrap();
    let (at, length) = seat.map_or((0, 512), |seat| (512 + seat * 256, 256));
    let mut bytes = vec![0; length];
    file.read_at(&mut bytes, at).unwrap();
    for (index, word) in words {
        bytes[index * 8..][..8].copy_from_slice(&word.to_le_bytes());
    }
    let sum = xxh3_64_with_seed(&bytes[..length - 8], seat.unwrap_or(0));
    bytes[length - 8..].copy_from_slice(&sum.to_le_bytes());
    file.write_all_at(&bytes, at).unwrap();
}

#[test]
fn no_damage_frees_a_slot_and_each_is_repaired() {
    let damages: [fn(Vec<u8>) -> Vec<u8>; 6] = [
        |_| Vec::new(),
        |bytes| vec![0; bytes.len()],
        |bytes| bytes.iter().map(|byte| !byte).collect(),
        |bytes| bytes[..512 + 256].to_vec(),
        |bytes| bytes[..bytes.len() - 1].to_vec(),
        |_| b"garbage\n".repeat(200_000),
    ];
    for damage in damages {
        let machine = Machine::new();
        let (idle, busy) = (machine.gate(2), machine.gate(2));
        drop(idle.try_acquire().unwrap());
        let (first, _second) = (busy.try_acquire().unwrap(), busy.try_acquire().unwrap());
        fs::write(machine.file(), damage(fs::read(machine.file()).unwrap())).unwrap();
        assert!(idle.try_acquire().is_err());
        assert!(machine.gate(2).try_acquire().is_err());

        machine.until(|gate| (&*gate.name, gate.in_flight, gate.unreadable) == ("db", 2, 0));
        drop(first);
        let _third = idle.acquire_blocking().unwrap();
        assert!(idle.try_acquire().is_err());
    }
}

#[test]
fn running_calls_claim_their_slots_again_after_a_deletion() {
    let machine = Machine::new();
    let held = machine.gate(1).try_acquire().unwrap();
    let moved = machine.host.directory().with_extension("gone");
    fs::rename(machine.host.directory(), &moved).unwrap();
    fs::remove_dir_all(moved).unwrap();
    machine.until(|gate| gate.in_flight == 1 && gate.paused_for_ms.is_none());
    let newcomer = machine.gate(1);
    assert!(newcomer.try_acquire().is_err());
    drop(held);
    assert!(newcomer.acquire_blocking().is_ok());
}

#[test]
fn what_was_held_and_paused_before_a_reboot_is_forgotten() {
    let (id, written_at, limit, held, held_until, paused_until) = (0, 3, 5, 6, 8, 16);
    let far = u64::MAX / 4;
    for (when, is_free) in [(1, false), (far, true)] {
        let machine = Machine::new();
        let gate = machine.gate(1);
        let words = [
            (id, 7),
            (written_at, when),
            (limit, 1),
            (held, 1),
            (held_until, far),
            (paused_until, far),
        ];
        forge(&machine, Some(1), &words);
        assert_eq!(gate.try_acquire().is_ok(), is_free);
    }
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let machine = Machine::new();
    drop(machine.gate(1));
    crate::until(|| machine.host.gates().unwrap().is_empty());
    forge(&machine, None, &[(1, 2)]);
    let error = machine.host.share(&Gate::builder("db").limit(1).build().unwrap()).unwrap_err();
    assert!(
        error.to_string().ends_with("it has format 2, and this version of Tidegate knows only 1")
    );
    assert_eq!(fs::read(machine.file()).unwrap()[8], 2);
}

#[test]
fn a_link_in_place_of_the_file_is_not_followed() {
    let machine = Machine::new();
    drop(machine.gate(1));
    let (file, victim) = (machine.file(), machine.host.directory().with_extension("victim"));
    fs::write(&victim, "mine").unwrap();
    fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(&victim, &file).unwrap();
    let error = machine.host.share(&Gate::builder("db").limit(1).build().unwrap()).unwrap_err();
    assert!(error.to_string().contains(file.to_str().unwrap()), "{error}");
    assert_eq!(fs::read_to_string(victim).unwrap(), "mine");
}
