//! Routes a request to the owner of its slot. Every slot request gets its timeout and its lease checks here.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use throng_model::{Result, limits::BATCH_ITEMS};
use throng_patterns::Backoff;

use crate::{
    cluster::Cluster,
    frame::new_response_decode_error,
    ownership::InFlightGuard,
    request::{Registered, SlotRequest},
    slot::Slot,
    transport::PeerError,
};

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A node's result for one forwarded request.
#[derive(Serialize, Deserialize)]
pub(crate) enum ForwardResult<T> {
    Done(Result<T>),
    /// The node does not own the slot, and did not run the request.
    NotOwner,
}

/// A request, and the index of its result.
struct IndexedRequest<R> {
    index: usize,
    request: R,
}

impl Cluster {
    /// Runs `request` on the owner of its slot.
    pub async fn call<R: SlotRequest + Registered>(
        &self,
        handler: &Arc<R::Handler>,
        request: R,
    ) -> Result<R::Response> {
        match self.admit_request(&request) {
            Some(InFlightGuard(ref ownership)) => {
                self.check_lease()?;
                let result = self.run_with_timeout(R::TIMEOUT_MULTIPLIER, request.handle(handler, ownership)).await?;
                self.check_ownership(ownership).and(result)
            }
            // Boxed, so that the future of a local call stays small.
            None => Box::pin(self.call_all(handler, vec![request])).await.pop().expect("each request has a result"),
        }
    }

    /// Runs `requests`, with one RPC for each peer that owns any of them, and returns their results in order.
    pub async fn call_all<R: SlotRequest + Registered>(
        &self,
        handler: &Arc<R::Handler>,
        requests: Vec<R>,
    ) -> Vec<Result<R::Response>> {
        let request_bytes = 2 * (size_of::<R>() + size_of::<Result<R::Response>>());
        let _reservation = match self.memory.responses.reserve(requests.len() * request_bytes) {
            Ok(reservation) => reservation,
            Err(error) => return requests.iter().map(|_| Err(error.clone())).collect(),
        };
        let mut results: Vec<_> = requests.iter().map(|_| None).collect();
        let mut requests =
            requests.into_iter().enumerate().map(|(index, request)| IndexedRequest { index, request }).peekable();
        let mut failure = None;
        while requests.peek().is_some() && failure.is_none() {
            let batch = requests.by_ref().take(BATCH_ITEMS).collect();
            let routing = self.route_batch(handler, batch, &mut results);
            failure = self.run_with_timeout(R::TIMEOUT_MULTIPLIER, routing).await.flatten().err();
        }
        results
            .into_iter()
            .map(|result| result.unwrap_or_else(|| Err(failure.clone().expect("only a failure leaves a result unset"))))
            .collect()
    }

    /// `None` unless this node owns the slot of `request` and is not handing it over.
    fn admit_request<R: SlotRequest>(&self, request: &R) -> Option<InFlightGuard> {
        self.get_ownership(Slot::from_key(request.key()))?.admit_request()
    }

    /// Retries until each request has a result. A request whose slot is being handed over waits for the new owner.
    async fn route_batch<R: SlotRequest>(
        &self,
        handler: &Arc<R::Handler>,
        mut pending: Vec<IndexedRequest<R>>,
        results: &mut [Option<Result<R::Response>>],
    ) -> Result<()> {
        let mut backoff = None;
        loop {
            let map = self.slot_map();
            let mut local_indexes = Vec::new();
            let mut local_batch = Vec::new();
            let mut remote_batches = HashMap::<&str, Vec<_>>::default();
            for indexed in std::mem::take(&mut pending) {
                if let Some(guard) = self.admit_request(&indexed.request) {
                    local_indexes.push(indexed.index);
                    local_batch.push((indexed.request, guard));
                    continue;
                }
                let slot = Slot::from_key(indexed.request.key());
                let owner = map.get_current_owner(slot).or_else(|| map.get_target_owner(slot));
                match owner.map(|member| member.address.as_str()) {
                    Some(address) if Some(address) != self.address() => remote_batches.entry(address).or_default(),
                    _ => &mut pending,
                }
                .push(indexed);
            }

            let forwards =
                join_all(remote_batches.into_iter().map(|(address, batch)| self.forward_batch(address, batch)));
            let (local_results, remote_results) = tokio::join!(self.run_local_batch(handler, local_batch), forwards);
            for (index, result) in local_indexes.into_iter().zip(local_results) {
                results[index] = Some(result);
            }
            for (indexed, result) in remote_results.into_iter().flatten() {
                match result {
                    ForwardResult::Done(result) => results[indexed.index] = Some(result),
                    ForwardResult::NotOwner => pending.push(indexed),
                }
            }
            if pending.is_empty() {
                return Ok(());
            }
            // Without the database this node cannot discover a new owner, and a standalone node has no peer to wait
            // for.
            self.check_lease()?;
            if self.is_standalone() {
                self.check_ready()?;
            }
            self.rebalance_requested.notify_one();
            backoff.get_or_insert_with(|| Backoff::new(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY)).wait().await;
        }
    }

    async fn run_local_batch<R: SlotRequest>(
        &self,
        handler: &Arc<R::Handler>,
        batch: Vec<(R, InFlightGuard)>,
    ) -> Vec<Result<R::Response>> {
        if let Err(error) = self.check_lease() {
            return batch.iter().map(|_| Err(error.clone())).collect();
        }
        let (batch, guards): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|(request, guard)| ((request, guard.0.clone()), guard)).unzip();
        let results = R::handle_batch(handler, &self.memory.responses, batch).await;
        results.into_iter().zip(guards).map(|(result, guard)| self.check_ownership(&guard.0).and(result)).collect()
    }

    /// Sends `batch` to the peer at `address`. A request that is safe to resend after a failure gets `NotOwner`.
    async fn forward_batch<R: SlotRequest>(
        &self,
        address: &str,
        batch: Vec<IndexedRequest<R>>,
    ) -> Vec<(IndexedRequest<R>, ForwardResult<R::Response>)> {
        self.forwarded_count.fetch_add(batch.len() as u64, Relaxed);
        let requests: Vec<_> = batch.iter().map(|indexed| &indexed.request).collect();
        let response: Result<Result<Vec<_>>, _> =
            self.send_rpc(address, R::NAME, &requests, &self.memory.responses).await;
        let failure = match response {
            Ok(Ok(results)) if results.len() == batch.len() => return batch.into_iter().zip(results).collect(),
            Ok(Ok(results)) => {
                let cause = format!("{} results for {} requests", results.len(), batch.len());
                Some(new_response_decode_error(R::NAME, address, cause))
            }
            Ok(Err(error)) => Some(error),
            Err(PeerError::NotSent(_)) => None,
            Err(PeerError::OutcomeUnknown(_)) if R::READ_ONLY => None,
            Err(PeerError::ResponseDiscarded(error)) if R::READ_ONLY => Some(error),
            Err(error) => Some(error.into()),
        };
        let create_result = || failure.clone().map_or(ForwardResult::NotOwner, |error| ForwardResult::Done(Err(error)));
        batch.into_iter().map(|indexed| (indexed, create_result())).collect()
    }

    /// Runs `requests` that a peer has forwarded. They are not forwarded again: the peer retries after `NotOwner`.
    pub(crate) async fn run_forwarded_batch<R: SlotRequest>(
        &self,
        handler: &Arc<R::Handler>,
        requests: Vec<R>,
    ) -> Result<Vec<ForwardResult<R::Response>>> {
        let mut local_batch = Vec::new();
        let mut admitted = Vec::new();
        for request in requests {
            let guard = self.admit_request(&request);
            admitted.push(guard.is_some());
            local_batch.extend(guard.map(|guard| (request, guard)));
        }
        if local_batch.len() < admitted.len() {
            self.rebalance_requested.notify_one();
        }
        let results = self.run_with_timeout(R::TIMEOUT_MULTIPLIER, self.run_local_batch(handler, local_batch)).await?;
        let mut results = results.into_iter();
        Ok(admitted
            .into_iter()
            .map(|is_admitted| is_admitted.then(|| results.next()).flatten())
            .map(|result| result.map_or(ForwardResult::NotOwner, ForwardResult::Done))
            .collect())
    }
}
