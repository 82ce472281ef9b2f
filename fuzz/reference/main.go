// Command reference reads bytes with Kubernetes' own code, for the fuzz targets to compare with.
//
// A question is a line with its name and a length, and then that many bytes. The answer is a line of JSON,
// which is null if Kubernetes refuses the input.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

var questions = map[string]func([]byte) (any, error){
	"request":   classify,
	"selector":  selector,
	"mediaType": mediaType,
	"lease":     lease,
	"options":   deleteOptions,
	"eviction":  eviction,
	"writeYAML": writeYAML,
	"readYAML":  readYAML,
	"manifest":  manifest,
	"duration":  duration,
	"labels":    labelsFile,
}

func main() {
	klog.SetLogger(logr.Discard())
	in := bufio.NewReader(os.Stdin)
	for {
		var question string
		var length int
		if _, err := fmt.Fscanln(in, &question, &length); err != nil {
			return
		}
		input := make([]byte, length)
		if _, err := io.ReadFull(in, input); err != nil {
			return
		}
		answer, err := questions[question](input)
		line, unwritable := json.Marshal(answer)
		if err != nil || unwritable != nil {
			line = []byte("null")
		}
		if _, err := os.Stdout.Write(append(line, '\n')); err != nil {
			log.Fatal(err)
		}
	}
}
