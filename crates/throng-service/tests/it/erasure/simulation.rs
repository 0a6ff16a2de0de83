//! Erasure under store faults and node crashes, while the user keeps writing and channels are deleted.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use throng_model::{Code, PageQuery};
use throng_store::testing::Faults;
use tokio::time::Instant;

use super::*;
use crate::harness::{get_seeds, is_transient, read_page, retry_transient_errors, run_with_paused_time};

const CHANNELS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const DELETED_CHANNELS: [&str; 2] = ["x", "y"];
const FAULT_DURATION: Duration = Duration::from_secs(30);

#[test]
fn erasure_is_complete_under_faults() {
    let (mut accepted_count, mut rejected_count) = (0, 0);
    for seed in get_seeds(12) {
        run_with_paused_time(seed, async {
            let simulation = run_simulation(seed).await;
            accepted_count += simulation.accepted_count.get();
            rejected_count += simulation.rejected_count.get();
        });
    }
    println!("{accepted_count} writes were accepted during an erasure, and {rejected_count} were rejected");
    assert!(rejected_count > 0, "no write ran during an erasure");
}

struct Simulation {
    database: TestDatabase,
    nodes: RefCell<Vec<TestNode>>,
    /// The user's writes that were acknowledged, and that were rejected, while the status was `running`.
    accepted_count: Cell<usize>,
    rejected_count: Cell<usize>,
}

async fn run_simulation(seed: u64) -> Simulation {
    let mut rng = Rng::with_seed(seed);
    let database = TestDatabase::new(seed);
    let mut nodes = Vec::new();
    for address in ["0", "1", "2"] {
        nodes.push(database.start_node(address).await);
    }
    let mut kept_ids = Vec::new();
    for channel_id in CHANNELS.into_iter().chain(DELETED_CHANNELS) {
        let service = &nodes[rng.usize(..3)].service;
        kept_ids.push(populate_channel(service, channel_id).await.id);
        import_records(service, (1..=12).map(|id| create_message_record(channel_id, id, USER))).await;
    }
    let simulation =
        Simulation { database, nodes: nodes.into(), accepted_count: Cell::new(0), rejected_count: Cell::new(0) };
    tokio::join!(simulation.inject_faults(rng.fork()), simulation.erase_and_write(rng.fork(), &kept_ids));

    let service = simulation.pick_service(&mut rng);
    for (channel_id, id) in CHANNELS.into_iter().zip(kept_ids) {
        let page = retry_transient_errors(|| read_page(&service, channel_id, PageQuery::default())).await.unwrap();
        assert!(page.messages.iter().all(|message| message.author_id.as_str() == "bob"), "{page:?}");
        let kept: Message = parse_json(&service.get_message(parse_str(channel_id), id).await.unwrap());
        assert_eq!((kept.mentions, kept.reactions[0].count), (vec![parse_str("cy")], 1));
    }
    // Nothing reappears once every log is recovered, and no fence remains.
    sleep(Duration::from_secs(20)).await;
    simulation.database.assert_no_user_data().await;
    for channel_id in CHANNELS {
        send_as_user(&service, channel_id).await.unwrap();
    }
    simulation
}

impl Simulation {
    fn pick_service(&self, rng: &mut Rng) -> Service {
        rng.choice(self.nodes.borrow().iter()).unwrap().service.clone()
    }

    async fn inject_faults(&self, mut rng: Rng) {
        let end_time = Instant::now() + FAULT_DURATION;
        let mut node_count = 3;
        while Instant::now() < end_time {
            for node in self.nodes.borrow().iter() {
                let rate = rng.choice([0.0, 0.02, 0.1]).unwrap();
                node.store.set_faults(Faults {
                    delay: Duration::from_millis(rng.u64(..20)),
                    fail_reads: rate,
                    fail_before: rate,
                    fail_after: rate,
                    partial_write: rate,
                    ..Faults::default()
                });
            }
            sleep(Duration::from_millis(rng.u64(..4000))).await;
            if rng.bool() {
                let node = self.nodes.borrow_mut().swap_remove(rng.usize(..3));
                self.database.crash_node(node);
                let node = self.database.start_node(&node_count.to_string()).await;
                self.nodes.borrow_mut().push(node);
                node_count += 1;
            }
        }
        self.nodes.borrow().iter().for_each(|node| node.store.clear_faults());
    }

    /// Erases the user, and writes as that user until the status is `done`. A last write that may be ordered after the
    /// erasure is not covered by it, so the user is then erased again, with no writes.
    async fn erase_and_write(&self, mut rng: Rng, kept_ids: &[MessageId]) {
        for channel_id in DELETED_CHANNELS {
            while self.pick_service(&mut rng).delete_channel(parse_str(channel_id)).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        }
        self.request_erasure(&mut rng).await;
        let deadline = Instant::now() + FAULT_DURATION + Duration::from_secs(120);
        let mut sent_messages = Vec::new();
        loop {
            assert!(Instant::now() < deadline, "the erasure did not finish within 120 s of the last fault");
            let result = self.run_write(&mut rng, kept_ids).await;
            let is_done = self.get_status(&mut rng).await == ErasureStatus::Done;
            match result {
                Err(error) if error.code == Code::Conflict => self.rejected_count.update(|count| count + 1),
                Err(error) if !is_transient(error.code) => panic!("{error}"),
                _ if is_done => {
                    self.assert_deleted(&mut rng, &sent_messages).await;
                    self.request_erasure(&mut rng).await;
                    while self.get_status(&mut rng).await == ErasureStatus::Running {
                        assert!(Instant::now() < deadline, "the second erasure did not finish");
                        sleep(Duration::from_millis(50)).await;
                    }
                }
                Ok(message) => {
                    self.accepted_count.update(|count| count + 1);
                    sent_messages.extend(message);
                }
                Err(_) => {}
            }
            if is_done {
                return self.database.assert_no_user_data().await;
            }
            sleep(Duration::from_millis(rng.u64(..200))).await;
        }
    }

    async fn request_erasure(&self, rng: &mut Rng) {
        while self.pick_service(rng).erase_user(parse_str(USER)).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn get_status(&self, rng: &mut Rng) -> ErasureStatus {
        loop {
            match self.pick_service(rng).get_erasure_status(parse_str(USER)).await {
                Ok(job) => return job.status,
                Err(error) => assert!(is_transient(error.code), "{error}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Makes a write that stores the user's id. Returns the message if it is a send by the user.
    async fn run_write(&self, rng: &mut Rng, kept_ids: &[MessageId]) -> Result<Option<Message>> {
        let (service, index) = (self.pick_service(rng), rng.usize(..CHANNELS.len()));
        match rng.u8(..6) {
            0 => send_mention(&service, CHANNELS[index]).await.map(|_| None),
            1 => add_reaction(&service, CHANNELS[index], kept_ids[index], USER).await.map(|()| None),
            2 => add_member(&service, CHANNELS[index], USER).await.map(|()| None),
            _ => send_as_user(&service, CHANNELS[index]).await.map(Some),
        }
    }

    async fn assert_deleted(&self, rng: &mut Rng, messages: &[Message]) {
        for Message { channel_id, id, .. } in messages {
            let result = retry_transient_errors(|| {
                let service = self.pick_service(rng);
                async move { service.get_message(channel_id.clone(), *id).await }
            });
            assert_eq!(result.await.err().map(|error| error.code), Some(Code::NotFound), "message {id} was not erased");
        }
    }
}
