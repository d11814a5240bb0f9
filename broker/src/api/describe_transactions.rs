//! DescribeTransactions.

use coordinator::Transactions;
use protocol::messages::{DescribeTxnsReply, DescribeTxnsRequest, DescribedTxn};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeTxnsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeTxnsRequest,
        responder: Responder<DescribeTxnsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let described = broker.ask_each(
                request.transactional_ids,
                String::as_str,
                |id, it: &mut Transactions, _| it.describe(id),
            );
            let transactions = described.await.into_iter().map(|(transactional_id, outcome)| {
                let refused =
                    |error| DescribedTxn { error, transactional_id, ..Default::default() };
                outcome.flatten().unwrap_or_else(refused)
            });
            DescribeTxnsReply { transactions: transactions.collect(), ..Default::default() }
        })
    }
}
