package main

import (
	"context"
	"errors"
	"log"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type consumer struct {
	name        string
	client      *kgo.Client
	autoCommits bool
	// Ends the polling, and waits for that.
	stop func()
}

func openConsumer(asked request) (client, error) {
	c := &consumer{name: asked.Name, autoCommits: asked.Settings["enable.auto.commit"] != "false"}
	var err error
	if c.client, err = connect(asked, c.sources(&asked)...); err != nil {
		return nil, err
	}
	open, cancel := context.WithCancel(forever)
	var polling sync.WaitGroup
	polling.Go(func() {
		for open.Err() == nil && c.poll(open) {
		}
	})
	c.stop = func() {
		cancel()
		polling.Wait()
	}
	return c, nil
}

func (c *consumer) sources(asked *request) []kgo.Opt {
	if asked.Offsets != nil {
		// Without a group it never commits, and refuses to be told so.
		delete(asked.Settings, "enable.auto.commit")
		starts := map[string]map[int32]kgo.Offset{}
		for _, each := range asked.Offsets {
			topic, partition, offset := each[0].(string), each[1].(float64), each[2].(float64)
			if starts[topic] == nil {
				starts[topic] = map[int32]kgo.Offset{}
			}
			starts[topic][int32(partition)] = kgo.NewOffset().At(int64(offset))
		}
		return []kgo.Opt{kgo.ConsumePartitions(starts)}
	}
	member := []kgo.Opt{
		// Callbacks come between polls, as in the other libraries.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(c.callback("assigned")),
		kgo.OnPartitionsRevoked(c.callback("revoked")),
		kgo.OnPartitionsLost(c.callback("lost")),
	}
	if asked.Topics != nil {
		return append(member, kgo.ConsumeTopics(asked.Topics...))
	}
	return append(member, kgo.ConsumeRegex(), kgo.ConsumeTopics("^"+asked.Pattern+"$"))
}

func (c *consumer) callback(event string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
		// This callback replaces the one that would commit.
		if event == "revoked" && c.autoCommits {
			if err := client.CommitUncommittedOffsets(forever); err != nil {
				log.Print(c.name, " could not commit what it gives up: ", err)
			}
		}
		c.report(event, pairs(partitions))
	}
}

// Says whether to go on.
func (c *consumer) poll(open context.Context) bool {
	fetches := c.client.PollFetches(open)
	defer c.client.AllowRebalance()
	var records []record
	for read := range fetches.RecordsAll() {
		headers := [][2]*string{}
		for _, header := range read.Headers {
			headers = append(headers, [2]*string{&header.Key, toText(header.Value)})
		}
		records = append(records, record{
			Topic:         read.Topic,
			Partition:     read.Partition,
			Offset:        read.Offset,
			Key:           toText(read.Key),
			Value:         toText(read.Value),
			Headers:       headers,
			Timestamp:     new(read.Timestamp.UnixMilli()),
			LogAppendTime: read.Attrs.TimestampType() == 1,
		})
	}
	if records != nil {
		c.report("records", records)
	}
	err := fetches.Err()
	// A join gets this when its group changes protocol, from Kafka too, and is tried again.
	if errors.Is(err, kerr.RebalanceInProgress) {
		return true
	}
	if err != nil && open.Err() == nil {
		c.report("error", describe(err))
	}
	return err == nil
}

func (c *consumer) report(event string, data any) {
	write(object{"name": c.name, "event": event, "data": data})
}

func (c *consumer) serve(asked request) (any, error) {
	switch asked.Op {
	case "commit":
		return nil, c.client.CommitUncommittedOffsets(forever)
	case "close":
		c.stop()
		c.client.Close()
		return nil, nil
	}
	return nil, errors.ErrUnsupported
}
