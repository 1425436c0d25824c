//! A crash at any I/O leaves the last confirmed commit whole, and the next one whole or absent.

use stowlog_disk::{Faults, Simulation};
use stowlog_index::{Error, Result, Tree};

use crate::support::*;

const COMMITS: u64 = 3;

/// A disk with one commit on it, and the contents of that commit and of each that will follow.
fn start() -> (Simulation, Vec<Model>) {
    let simulation = Simulation::new(0);
    let mut tree = create(&simulation.disk());
    let mut models = vec![Model::new()];
    advance(&mut tree, &mut models).unwrap();
    let start = simulation.fork(0);
    (0..COMMITS).for_each(|_| advance(&mut tree, &mut models).unwrap());
    (start, models)
}

/// Makes the next commit, and notes its contents.
fn advance(tree: &mut Tree, models: &mut Vec<Model>) -> Result<()> {
    let mut model = models.last().unwrap().clone();
    commit(tree, |transaction| churn(transaction, &mut model, models.len() as u64, 30))?;
    models.push(model);
    Ok(())
}

/// Works on from the commit after `models` until done or stopped. Returns the last one confirmed.
fn run(simulation: &Simulation, models: &[Model]) -> u64 {
    let mut models = models.to_vec();
    let mut work = || {
        let mut tree = Tree::open(&simulation.disk(), NAME, tiny(), version(models.len() as u64 - 1))?;
        while models.len() as u64 <= COMMITS + 1 {
            advance(&mut tree, &mut models)?;
            tree.shrink(0)?;
        }
        Ok::<_, Error>(())
    };
    assert!(work().is_ok() || simulation.has_crashed());
    models.len() as u64 - 1
}

fn check(simulation: &Simulation, models: &[Model], confirmed: u64) -> u64 {
    let disk = simulation.disk();
    let latest = Tree::open_latest(&disk, NAME, tiny()).unwrap();
    let newest = latest.version().unwrap().generation;
    assert!(newest == confirmed || newest == confirmed + 1);
    for (tree, generation) in
        [(latest, newest), (Tree::open(&disk, NAME, tiny(), version(confirmed)).unwrap(), confirmed)]
    {
        tree.verify().unwrap();
        assert!(contents(&tree.snapshot()).unwrap() == models[generation as usize]);
    }
    newest
}

fn at_every_operation(scenario: impl Fn(&Simulation, &[Model], u64)) {
    let (start, models) = start();
    let trial = start.fork(0);
    let before = trial.operations();
    assert_eq!(run(&trial, &models[..2]), COMMITS + 1);
    for operation in 1..=trial.operations() - before {
        scenario(&start.fork(operation), &models, operation);
    }
}

#[test]
fn a_power_cut_and_another_while_carrying_on() {
    at_every_operation(|simulation, models, operation| {
        simulation.crash_after(operation);
        let confirmed = run(simulation, &models[..2]);
        simulation.crash();
        simulation.restart();
        check(simulation, models, confirmed);
        simulation.crash_after(1 + operation % 29);
        let confirmed = run(simulation, &models[..=confirmed as usize]);
        simulation.crash();
        simulation.restart();
        check(simulation, models, confirmed);
    });
}

#[test]
fn a_kill_and_then_a_power_cut_that_takes_what_it_left_unsynced() {
    at_every_operation(|simulation, models, operation| {
        simulation.kill_after(operation);
        let confirmed = run(simulation, &models[..2]);
        simulation.restart();
        let newest = check(simulation, models, confirmed);
        let mut tree = Tree::open_latest(&simulation.disk(), NAME, tiny()).unwrap();
        let mut abandoned = tree.begin();
        (0..60).for_each(|number| abandoned.put(&key(number), &[0; 900]).unwrap());
        simulation.crash();
        simulation.restart();
        assert_eq!(check(simulation, models, newest), newest);
    });
}

#[test]
fn the_first_commit_makes_the_file_durable() {
    for seed in 0..20 {
        let simulation = Simulation::new(seed);
        let mut models = vec![Model::new()];
        advance(&mut create(&simulation.disk()), &mut models).unwrap();
        simulation.crash();
        simulation.restart();
        check(&simulation, &models, 1);
    }
}

#[test]
fn nothing_is_written_after_a_failed_write_or_sync() {
    for faults in
        [Faults { write_error: 1.0, ..Faults::default() }, Faults { sync_error: 1.0, ..Faults::default() }]
    {
        let simulation = Simulation::new(0);
        let (mut tree, mut models) = (create(&simulation.disk()), vec![Model::new()]);
        advance(&mut tree, &mut models).unwrap();
        simulation.set_faults(faults);
        assert!(matches!(advance(&mut tree, &mut models), Err(Error::Io(_))));
        simulation.set_faults(Faults::default());
        assert!(matches!(advance(&mut tree, &mut models), Err(Error::Io(_))));
        assert_eq!(check(&simulation, &models, 1), 1);
    }
}
