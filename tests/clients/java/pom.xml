<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names the class path: xtask has Maven copy it, and runs javac itself. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ctrlmesh.test</groupId>
  <artifactId>fabric8-client</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.fabric8</groupId>
      <artifactId>kubernetes-client</artifactId>
      <version>8.0.0</version>
    </dependency>
  </dependencies>
</project>
