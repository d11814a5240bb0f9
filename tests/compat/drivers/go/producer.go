package main

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type producer struct {
	client   *kgo.Client
	outcomes []object
}

func openProducer(asked request) (client, error) {
	made, err := connect(asked,
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowAutoTopicCreation())
	return &producer{client: made}, err
}

func (p *producer) serve(asked request) (any, error) {
	switch asked.Op {
	case "send":
		for _, each := range asked.Records {
			p.send(each)
		}
		return nil, nil
	case "flush":
		outcomes := p.outcomes
		p.outcomes = nil
		return outcomes, p.client.Flush(forever)
	case "close":
		p.client.Close()
		return nil, nil
	}
	return nil, errors.ErrUnsupported
}

func (p *producer) send(given record) {
	made := &kgo.Record{
		Topic:     given.Topic,
		Partition: given.Partition,
		Key:       toBytes(given.Key),
		Value:     toBytes(given.Value),
	}
	for _, pair := range given.Headers {
		made.Headers = append(made.Headers, kgo.RecordHeader{Key: *pair[0], Value: toBytes(pair[1])})
	}
	if given.Timestamp != nil {
		made.Timestamp = time.UnixMilli(*given.Timestamp)
	}
	outcome := object{}
	p.outcomes = append(p.outcomes, outcome)
	p.client.Produce(forever, made, func(sent *kgo.Record, err error) {
		if err != nil {
			outcome["error"] = describe(err)
		} else {
			outcome["offset"] = sent.Offset
		}
	})
}
