//! A repair that is cut off at any operation can be run again, and comes to the same.

use stowlog_disk::Simulation;

use crate::fixture::*;

fn interrupt_everywhere(hurt: impl Fn(&Simulation)) {
    let damaged = FIXTURE.fork(0);
    hurt(&damaged);
    let whole = damaged.fork(0);
    let (start, report) = (whole.operations(), repair(&whole).unwrap());
    let operations = whole.operations() - start;
    let expected = receive_all(&open(&whole).unwrap()).unwrap().contents;
    // A repair starts by verifying, which writes nothing.
    let reader = damaged.fork(0);
    verify(&reader);
    for at in reader.operations() - start..=operations {
        println!("interrupted at operation {at} of {operations}");
        let machine = damaged.fork(at);
        if at % 4 == 0 {
            machine.kill_after(at)
        } else {
            machine.crash_after(at)
        }
        repair(&machine).ok();
        machine.restart();
        let again = repair(&machine).unwrap();
        assert!(receive_all(&open(&machine).unwrap()).unwrap().contents == expected, "{again}");
        // Either the second run tells of the loss, or the first has left its report.
        let saved = machine.disk().file_len("damaged/1/report.txt").unwrap_or(0);
        assert!(
            again.lost == report.lost && again.originals.is_some()
                || saved == report.to_string().len() as u64
        );
    }
}

#[test]
fn with_a_damaged_snapshot_and_a_lost_frame() {
    let places = [in_snapshot(), find("<tail 3 0")[0], find("<warm 1 0")[0]];
    interrupt_everywhere(|machine| {
        places.iter().for_each(|(name, offset)| zero_block(machine, name, *offset))
    });
}

#[test]
fn with_no_head() {
    let (name, offset) = find("<warm 1 0")[0];
    interrupt_everywhere(|machine| {
        remove(machine, HEAD);
        machine.flip_bit(name, offset * 8);
    });
}
