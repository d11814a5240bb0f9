//! The transaction coordinator's rules, as stories. The state is loaded anew after every step.

use metadata::Image;
use metadata::settings::{GroupsConfig, Layers, Overrides, Settings};
use protocol::records::{Batch, Codec};
use tidemark_coordinator::{
    Effects, Ending, Producer, Setback, Step, TransactionLoader, Transactions,
};

const LAST_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, Debug)]
enum Act {
    /// A new instance.
    Init,
    Resume(i64, i16),
    Add(i64, i16),
    /// Under version 1, and then under version 2.
    End(i16, bool),
    Raise(i64, i16, bool),
    Complete,
    Wait(i64),
}
use Act::*;

struct World {
    config: GroupsConfig,
    log: Vec<Batch<'static>>,
    now_ms: i64,
    next_id: i64,
}

impl World {
    fn new() -> Self {
        let (node, none) = (&Settings::parse([]).unwrap().0, &Overrides::new());
        let config = Layers { node, cluster: none, broker: none }.groups_config();
        Self { config, log: Vec::new(), now_ms: 1, next_id: 0 }
    }

    fn step<T>(
        &mut self,
        act: impl FnOnce(&mut Transactions, Option<Ending>, &mut Step<'_>) -> T,
    ) -> T {
        let (mut loader, mut out, image) =
            (TransactionLoader::default(), Effects::default(), Image::default());
        self.log.last().into_iter().for_each(|batch| loader.replay(batch).unwrap());
        let (config, wall_ms) = (&self.config, self.now_ms);
        let mut step = Step {
            image: &image,
            config,
            now_ms: 0,
            wall_ms,
            max_batch_bytes: 1000,
            can_write: true,
            out: &mut out,
        };
        let mut transactions = loader.finish(&mut step);
        let answer = act(&mut transactions, step.out.endings.pop(), &mut step);
        self.log.extend(
            out.journal.batches(1000).map(|it| Batch::build(0, &it, Codec::None.into()).unwrap()),
        );
        answer
    }

    /// The answer, and the state that is left.
    fn play(&mut self, act: Act) -> String {
        if let Wait(ms) = act {
            self.now_ms += ms;
        }
        let (before, mut spare) = (self.log.len(), None);
        let answer = loop {
            let answer = self.step(|it, ending, step| match act {
                Init => it.init("x", 100, None, spare, step).map(Some),
                Resume(id, epoch) => {
                    it.init("x", 100, Some(Producer { id, epoch }), spare, step).map(Some)
                }
                Add(id, epoch) => {
                    it.add("x", Producer { id, epoch }, &[("t", 0)], step).map(|()| None)
                }
                End(epoch, commit) => {
                    it.end("x", Producer { id: 1, epoch }, commit, step).map(|_| None)
                }
                Raise(id, epoch, commit) => {
                    it.end_and_raise("x", Producer { id, epoch }, commit, spare, step).map(Some)
                }
                Complete => {
                    it.complete(&ending.unwrap(), step).map(|()| None).map_err(Setback::from)
                }
                Wait(_) => {
                    it.tick(step);
                    Ok(None)
                }
            });
            match answer {
                Ok(None) => break "ok".to_owned(),
                Ok(Some(Producer { id, epoch })) => break format!("{id}/{epoch}"),
                Err(Setback::Ending) => break "waits".to_owned(),
                Err(Setback::Refused(code)) => {
                    assert_eq!(self.log.len(), before, "a refusal writes nothing");
                    break code.to_string();
                }
                Err(Setback::NeedsProducerId) => self.next_id += 1,
            }
            spare = Some(self.next_id);
        };
        let left = self.step(|it, _, _| it.describe("x")).unwrap();
        format!("{answer}, {} {}/{}", left.state, left.producer_id, left.producer_epoch)
    }
}

#[test]
fn each_request_gets_its_answer() {
    let stories: &[(&[Act], &str)] = &[
        (&[Init], "1/1, Empty 1/1"),
        (&[Add(2, 0)], "INVALID_PRODUCER_ID_MAPPING, Empty 1/0"),
        (&[Init, Add(1, 0)], "PRODUCER_FENCED, Empty 1/1"),
        (&[Init, Resume(1, 0)], "PRODUCER_FENCED, Empty 1/1"),
        (&[Resume(1, 0), Resume(1, 0)], "1/1, Empty 1/1"),
        (&[Add(1, 0), Init], "waits, PrepareAbort 1/1"),
        (&[Add(1, 0), Init, Raise(1, 0, false)], "PRODUCER_FENCED, PrepareAbort 1/1"),
        (&[Add(1, 0), Init, Complete, Init], "1/2, Empty 1/2"),
        (&[Add(1, 0), Resume(1, 0), Complete, Resume(1, 0)], "1/1, Empty 1/1"),
        (&[Init, Add(1, 1), Resume(1, 0)], "PRODUCER_FENCED, Ongoing 1/1"),
        (&[End(0, false)], "INVALID_TXN_STATE, Empty 1/0"),
        (&[Add(1, 0), End(0, true), Add(1, 0)], "waits, PrepareCommit 1/0"),
        (&[Add(1, 0), End(0, true), Complete, End(0, true)], "ok, CompleteCommit 1/0"),
        (&[Add(1, 0), End(0, true), End(0, false)], "INVALID_TXN_STATE, PrepareCommit 1/0"),
        (&[Raise(1, 0, true)], "INVALID_TXN_STATE, Empty 1/0"),
        (&[Raise(1, 0, false)], "1/1, PrepareAbort 1/1"),
        (&[Add(1, 0), Raise(1, 0, true), Complete, Raise(1, 0, true)], "1/1, CompleteCommit 1/1"),
        (
            &[Add(1, 0), Raise(1, 0, true), Raise(1, 0, false)],
            "INVALID_TXN_STATE, PrepareCommit 1/1",
        ),
        (
            &[Raise(1, 0, false), Complete, Add(1, 1), Raise(1, 0, false)],
            "PRODUCER_FENCED, Ongoing 1/1",
        ),
        (&[Add(1, 0), Wait(99)], "ok, Ongoing 1/0"),
        (&[Add(1, 0), Wait(100), End(0, true)], "PRODUCER_FENCED, PrepareAbort 1/1"),
        (&[Add(1, 0), Wait(100), Raise(1, 0, true)], "INVALID_TXN_STATE, PrepareAbort 1/1"),
        (&[Add(1, 0), Wait(100), Complete, Raise(1, 0, false)], "1/1, CompleteAbort 1/1"),
    ];
    for (acts, expected) in stories {
        let mut world = World::new();
        assert_eq!(world.play(Init), "1/0, Empty 1/0");
        assert_eq!(
            acts.iter().map(|&act| world.play(act)).collect::<Vec<_>>().last().unwrap(),
            expected,
            "{acts:?}"
        );
    }
}

#[test]
fn a_producer_whose_epochs_run_out_gets_a_new_id() {
    let mut spent = World::new();
    spent.step(|it, _, step| {
        (0..=LAST_EPOCH).for_each(|_| _ = it.init("x", 100, None, Some(1), step).unwrap())
    });
    let last = spent.log.pop().unwrap();
    let (add, commit) = (Add(1, LAST_EPOCH), Raise(1, LAST_EPOCH, true));
    let stories: &[(&[Act], &str)] = &[
        (&[Init], "2/0, Empty 2/0"),
        (&[Init, add], "PRODUCER_FENCED, Empty 2/0"),
        (&[Resume(1, LAST_EPOCH), Resume(1, LAST_EPOCH)], "2/0, Empty 2/0"),
        (&[add, commit], "2/0, PrepareCommit 1/32767"),
        (&[add, commit, Add(2, 0)], "waits, PrepareCommit 1/32767"),
        (&[add, commit, Complete, commit], "2/0, CompleteCommit 2/0"),
        (&[add, Init, Complete, Init], "2/0, Empty 2/0"),
        (&[add, Wait(100), Complete, Add(1, i16::MAX)], "PRODUCER_FENCED, CompleteAbort 1/32767"),
        (&[add, Wait(100), Raise(1, LAST_EPOCH, false), Complete, Add(2, 0)], "ok, Ongoing 2/0"),
    ];
    for (acts, expected) in stories {
        let mut world = World { log: vec![last.clone()], next_id: 1, ..World::new() };
        assert_eq!(
            acts.iter().map(|&act| world.play(act)).collect::<Vec<_>>().last().unwrap(),
            expected,
            "{acts:?}"
        );
    }
}

#[test]
fn each_decision_has_a_later_time_even_if_the_clock_goes_back() {
    let mut world = World { now_ms: 500, ..World::new() };
    world.play(Init);
    let times = [0, -400, 0].map(|ms| {
        [Wait(ms), Add(1, 0), End(0, true)].into_iter().for_each(|act| drop(world.play(act)));
        let decided_ms = world.step(|_, ending, _| ending.unwrap().decided_ms);
        world.play(Complete);
        decided_ms
    });
    assert_eq!(times, [500, 501, 502]);
}
