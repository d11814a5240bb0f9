// The line protocol of ../README.md, for franz-go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/kerr"
)

type object = map[string]any

type request struct {
	ID         int64
	Op, Name   string
	Settings   map[string]string
	Records    []record
	Topics     []string
	Pattern    string
	Offsets    [][3]any
	Group      string
	Topic      string
	Partition  int32
	Partitions int32
	Offset     int64
	Timestamp  int64
	Key, Value string
}

type record struct {
	Topic         string       `json:"topic"`
	Partition     int32        `json:"partition"`
	Offset        int64        `json:"offset"`
	Key           *string      `json:"key"`
	Value         *string      `json:"value"`
	Headers       [][2]*string `json:"headers"`
	Timestamp     *int64       `json:"timestamp"`
	LogAppendTime bool         `json:"log_append_time"`
}

// A producer, a consumer or an admin client.
type client interface {
	serve(request) (any, error)
}

var (
	forever = context.Background()
	openers = map[string]func(request) (client, error){
		"open_producer": openProducer,
		"open_consumer": openConsumer,
		"open_admin":    openAdmin,
	}
)

func main() {
	opened := map[string]client{}
	input := json.NewDecoder(os.Stdin)
	for {
		var asked request
		err := input.Decode(&asked)
		if err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		reply := object{"id": asked.ID}
		if open, ok := openers[asked.Op]; ok {
			opened[asked.Name], err = open(asked)
		} else {
			reply["result"], err = opened[asked.Name].serve(asked)
		}
		if asked.Op == "close" {
			delete(opened, asked.Name)
		}
		if err != nil {
			reply["error"] = describe(err)
		}
		write(reply)
	}
}

func write(line object) {
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatal(err)
	}
}

func describe(err error) object {
	described := object{"code": -1, "message": err.Error()}
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		described["code"] = known.Code
	}
	return described
}

func pairs(topics map[string][]int32) [][2]any {
	all := [][2]any{}
	for topic, partitions := range topics {
		for _, partition := range partitions {
			all = append(all, [2]any{topic, partition})
		}
	}
	return all
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	bytes := []byte{}
	for _, character := range *text {
		bytes = append(bytes, byte(character))
	}
	return bytes
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	characters := make([]rune, len(bytes))
	for at, each := range bytes {
		characters[at] = rune(each)
	}
	return new(string(characters))
}
