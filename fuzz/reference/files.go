package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// manifest gives the documents of a file, as kubectl reads them.
func manifest(file []byte) (any, error) {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(file), 4096)
	documents := []json.RawMessage{}
	for {
		var document json.RawMessage
		if err := decoder.Decode(&document); err == io.EOF {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

func duration(text []byte) (any, error) {
	return time.ParseDuration(string(text))
}

// labelsFile reads KEY=VALUE,KEY=VALUE, and gives the labels and the file that kubelet would write of them.
func labelsFile(text []byte) (any, error) {
	set, err := labels.ConvertSelectorToLabelsMap(string(text))
	file := ""
	for key, value := range set {
		file += fmt.Sprintf("%v=%q\n", key, value)
	}
	return map[string]any{"labels": set, "file": file}, err
}
