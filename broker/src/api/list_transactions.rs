//! ListTransactions: the ids that this broker coordinates.

use coordinator::{TransactionFilter, Transactions};
use protocol::messages::{ListTxnsReply, ListTxnsRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<ListTxnsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: ListTxnsRequest,
        responder: Responder<ListTxnsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let listed = async {
                let (filter, now_ms) =
                    (TransactionFilter::new(request)?, broker.host.clock.wall_ms());
                let lists = broker.ask_shards(|it: &Transactions| it.list(&filter, now_ms)).await?;
                let (transactions, unknown_states) = (lists.concat(), filter.unknown_states);
                Ok(ListTxnsReply { transactions, unknown_states, ..Default::default() })
            };
            listed.await.unwrap_or_else(|error| ListTxnsReply { error, ..Default::default() })
        })
    }
}
