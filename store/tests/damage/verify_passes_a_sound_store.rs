//! What a crash, a backup or a running store leaves is not damage.

use stowlog::{Error, Options};
use stowlog_disk::{Buffer, Simulation};

use crate::fixture::*;

#[test]
fn it_changes_nothing_and_reports_its_progress() {
    let (machine, mut last) = (FIXTURE.fork(0), (0, 0));
    let found = options().verify_on(&machine.disk(), |done, total| last = (done, total)).unwrap();
    assert!(found.is_sound() && found.checked_bytes > 100_000, "{found}");
    assert_eq!(last, (found.checked_bytes, found.checked_bytes));
    assert!(files(&machine) == files(&FIXTURE.fork(0)));
    check_hidden_state(&machine);
}

#[test]
fn after_a_power_cut_only_a_copy_of_the_head_can_be_torn() {
    for at in 1..250 {
        let machine = FIXTURE.fork(at);
        machine.crash_after(at);
        let work = open(&machine).and_then(|store| {
            (0..10).try_for_each(|_| store.queue("orders")?.send(vec![1; 9000]).wait().map(drop))?;
            store.queue("mail")?.purge().wait()?;
            store.compact().wait()
        });
        work.ok();
        machine.restart();
        let found = verify(&machine);
        assert!(
            found.damage.iter().all(|damage| damage.cause == "one copy of the head is damaged"),
            "{at}: {found}"
        );
    }
}

#[test]
fn a_backup_passes() {
    let (machine, copy) = (FIXTURE.fork(0), Simulation::new(2));
    open(&machine).unwrap().backup_on(&copy.disk(), |_, _| {}).unwrap();
    assert_eq!(verify(&copy).damage, []);
}

#[test]
fn an_index_from_another_past_of_the_store_does_not() {
    let [ours, theirs] = [10, 2000].map(|bytes| {
        let machine = FIXTURE.fork(0);
        open(&machine).unwrap().queue("orders").unwrap().send(vec![0; bytes]).wait().unwrap();
        machine
    });
    let bytes = read(&theirs, INDEX);
    let (mut buffer, file) = (Buffer::zeroed(bytes.len()), ours.disk().create(INDEX).unwrap());
    buffer.copy_from_slice(&bytes);
    file.allocate(bytes.len() as u64).and_then(|()| file.write_at(&buffer, 0, true)).unwrap();
    assert!(verify(&ours).damage[0].cause.starts_with("the index does not match"));
}

#[test]
fn what_is_in_use_or_not_a_store_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let verify = |path: &std::path::Path| Options::new().verify(path, |_, _| {});
    assert!(matches!(verify(directory.path()), Err(Error::NotAStore { .. })));
    assert!(matches!(verify(&directory.path().join("missing")), Err(Error::NotAStore { .. })));
    let _store = stowlog::Store::open(&directory).unwrap();
    assert!(matches!(verify(directory.path()), Err(Error::Locked(_))));
}
